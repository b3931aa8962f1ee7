use std::sync::{Condvar, Mutex};
use std::thread;
static OPEN: Mutex<(bool, u32)> = Mutex::new((false, 0));
static OPENED: Condvar = Condvar::new();
fn pass() {
    let mut gate = OPEN.lock().unwrap();
    gate.1 += 1;
    while !gate.0 { gate = OPENED.wait(gate).unwrap() } // CAUSE
}
fn main() {
    let workers = [thread::spawn(pass), thread::spawn(pass)];
    while OPEN.lock().unwrap().1 < 2 { thread::yield_now() }
    while std::fs::read_dir("/proc/self/task").unwrap().filter(|it| {
        std::fs::read_to_string(it.as_ref().unwrap().path().join("wchan")).unwrap().contains("futex")
    }).count() < 2 {} // or a worker that is not yet asleep would see the notice too
    OPEN.lock().unwrap().0 = true;
    OPENED.notify_one();
    for worker in workers { worker.join().unwrap() } // ALSO
}
// NAMES: rs_notify_one::pass | condition variable
