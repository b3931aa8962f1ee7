use std::sync::{Arc, Condvar, Mutex};
type Flag = Arc<(Mutex<bool>, Condvar)>;
static CLOSING: (Mutex<bool>, Condvar) = (Mutex::new(false), Condvar::new());
fn clean_up() {
    drop(CLOSING.1.wait_while(CLOSING.0.lock().unwrap(), |set| !*set)); // INNOCENT
}
fn load(start: Flag, loaded: Flag) {
    drop(start.1.wait_while(start.0.lock().unwrap(), |set| !*set)); // CAUSE
    *loaded.0.lock().unwrap() = true;
    loaded.1.notify_all();
}
fn main() {
    let (start, loaded) = (Flag::default(), Flag::default());
    std::thread::spawn(clean_up);
    let theirs = loaded.clone();
    std::thread::spawn(move || load(start, theirs));
    drop(loaded.1.wait_while(loaded.0.lock().unwrap(), |set| !*set)); // CAUSE
}
// NAMES: rs_unrelated_waiter::load | condition variable
