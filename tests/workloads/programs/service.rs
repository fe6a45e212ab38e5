//! service SECONDS: a worker thread that fills and formats maps.
use std::collections::BTreeMap;
use std::time::Instant;

#[inline(never)]
fn fibonacci(n: u64) -> u64 {
    if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) }
}

#[inline(never)]
fn handle() -> usize {
    let orders: BTreeMap<_, _> = (0..300).map(|id| (format!("order {}", id), fibonacci(id % 14))).collect();
    format!("{:?}", orders).len()
}

fn main() {
    let seconds: f64 = std::env::args().nth(1).unwrap().parse().unwrap();
    let start = Instant::now();
    let worker = std::thread::spawn(move || {
        while start.elapsed().as_secs_f64() < seconds {
            assert!(handle() > 0);
        }
    });
    worker.join().unwrap();
}
