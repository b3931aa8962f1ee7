// FLAGS: -O
use std::sync::Mutex;
#[inline(never)]
fn refresh(cache: &Mutex<Vec<u32>>) {
    cache.lock().unwrap().push(1); // CAUSE
}
fn main() {
    let cache = Mutex::new(Vec::new());
    let entries = cache.lock().unwrap();
    std::thread::scope(|scope| { scope.spawn(|| refresh(&cache)); }); // ALSO
    println!("{}", entries.len());
}
// NAMES: rs_locks::refresh | mutex
