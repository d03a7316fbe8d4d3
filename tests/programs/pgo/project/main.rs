// Nearly every dynamic call goes to Scale::apply. Takes its number of rounds from stdin.
trait Filter {
    fn apply(&self, value: u32) -> u32;
}

struct Scale;
struct Rotate;

impl Filter for Scale {
    fn apply(&self, value: u32) -> u32 {
        value.wrapping_mul(5).wrapping_add(1)
    }
}

impl Filter for Rotate {
    fn apply(&self, value: u32) -> u32 {
        value.rotate_left(7)
    }
}

#[inline(never)]
fn run(filter: &dyn Filter, rounds: u32) -> u32 {
    let mut value = 1;
    for _ in 0..rounds {
        value = filter.apply(value);
    }
    value
}

fn main() {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line).unwrap();
    let rounds: u32 = line.trim().parse().unwrap();
    println!("{} {}", run(&Scale, rounds), run(&Rotate, rounds % 10));
}
