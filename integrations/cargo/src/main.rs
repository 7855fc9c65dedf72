//! `primes LIMIT`: counts the primes below LIMIT.

fn is_prime(number: u64) -> bool {
    (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = std::env::args().nth(1).ok_or("usage: primes LIMIT")?;
    let primes = (2..argument.parse()?).filter(|&number| is_prime(number));
    println!("{}", primes.count());
    Ok(())
}
