//! Fuzz targets for parsers of our own, and for recovery.
//!
//! `fuzz/run` links this with libFuzzer. `cargo test` tries each target on its seeds and on a few
//! mutations of them.

#![allow(unexpected_cfgs, reason = "`fuzz/instrument` sets `fuzzing`")]
#![cfg_attr(fuzzing, no_main)]

mod access;
mod amqp;
mod crossing;
mod filter;
mod grpc;
mod libfuzzer;
mod mqtt;
mod native;
mod recovery;
mod rocketmq;
mod websocket;

use braidmq_rig::{allocation, mutate};
use fastrand::Rng;

const SEEDS: u64 = 48;
/// No input of a few kibibytes gives cause for a larger allocation.
const LARGEST_ALLOCATION_BYTES: usize = 16 << 20;

struct Target {
    name: &'static str,
    /// Makes an input to start from.
    seed: fn(&mut Rng) -> Vec<u8>,
    /// Panics unless the target's properties hold for an input.
    check: fn(&[u8]),
}

macro_rules! targets {
    ($($name:ident),*) => {
        [$(Target { name: stringify!($name), seed: $name::seed, check: $name::check }),*]
    };
}

static TARGETS: [Target; 9] =
    targets![mqtt, amqp, grpc, native, rocketmq, filter, websocket, access, recovery];

impl Target {
    fn seeds(&self) -> impl Iterator<Item = Vec<u8>> {
        (0..SEEDS).map(|seed| (self.seed)(&mut Rng::with_seed(seed)))
    }

    fn run(&self, input: &[u8]) {
        let largest_bytes = allocation::measure(|| (self.check)(input)).largest_bytes;
        assert!(largest_bytes <= LARGEST_ALLOCATION_BYTES, "{largest_bytes} bytes are allocated");
    }
}

/// The input as a socket might hand it over. Its length decides how.
fn pieces(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut rest, mut rng) = (input, Rng::with_seed(input.len() as u64));
    let most_bytes = rng.choice([3, 40, 1000]).unwrap();
    std::iter::from_fn(move || {
        let length = rng.usize(1..=most_bytes).min(rest.len());
        rest.split_off(..length).filter(|piece| !piece.is_empty())
    })
}

#[test]
fn every_target_holds_on_its_seeds_and_their_mutations() {
    for target in &TARGETS {
        for (mut input, seed) in target.seeds().zip(0..) {
            println!("{}, seed {seed}", target.name);
            target.run(&input);
            mutate(&mut Rng::with_seed(seed), &mut input);
            target.run(&input);
        }
    }
}
