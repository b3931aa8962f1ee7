use std::sync::mpsc::{channel, Receiver};
fn collect(results: Receiver<u32>) -> u32 {
    let mut sum = 0;
    while let Ok(result) = results.recv() { sum += result } // CAUSE
    sum
}
fn main() {
    let (sender, results) = channel();
    let copy = sender.clone();
    std::thread::spawn(move || copy.send(1));
    println!("{}", collect(results));
    drop(sender);
}
// NAMES: rs_channel::collect | channel
