//! A seeded simulation of the engine and the store on a faulty disk, under a virtual clock.
//!
//! `clients` send commands and hear events, `world` mixes their steps with those of the disk and
//! with faults, and `ledger` judges all that they see. `docs/testing.md` tells how to run it.

mod catalogue;
mod clients;
mod decay;
mod ledger;
mod letter;
mod machine;
mod network;
mod scene;
mod tally;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use self::tally::{FEATS, Tally};
use self::world::World;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SEEDS: &str = "BRAIDMQ_SIM_SEEDS";
const USUAL_SEEDS: Range<u64> = 0..40;
/// For what the usual seeds happen not to reach.
const FURTHER_SEEDS: Range<u64> = 40..200;

/// Each reaches a rare state that the usual seeds do not.
const RARE_SEEDS: [u64; 2] = [2998, 55746];

/// `FROM..TO`, or one seed.
fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var(SEEDS) else { return USUAL_SEEDS };
    let number = |text: &str| text.parse().expect("seeds are FROM..TO, or one number");
    match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    }
}

/// What a run has reached, or the broken promise or the panic that ends it.
fn outcome(mut world: World) -> Result<Tally, String> {
    catch_unwind(AssertUnwindSafe(|| world.run().1)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default().to_owned()
    })
}

#[test]
fn promises_hold_through_every_fault() {
    let mut tally = Tally::default();
    let run = |seed| match outcome(World::new(seed)) {
        Ok(reached) => {
            tally.merge(&reached);
            None
        }
        Err(text) => Some(format!("{SEEDS}={seed}: {text}")),
    };
    let failures: Vec<_> = seeds().filter_map(run).take(20).collect();
    println!("{tally:?}");
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    if seeds() == USUAL_SEEDS {
        let mut more = FURTHER_SEEDS;
        while let Some(missed) = FEATS.iter().find(|&&feat| tally.count(feat) == 0) {
            let seed = more.next().unwrap_or_else(|| panic!("no run reaches {missed:?}"));
            let reached = outcome(World::new(seed));
            tally.merge(&reached.unwrap_or_else(|text| panic!("{SEEDS}={seed}: {text}")));
        }
    }
}

#[test]
fn promises_hold_in_rare_states() {
    for seed in RARE_SEEDS {
        outcome(World::new(seed)).unwrap_or_else(|text| panic!("{SEEDS}={seed}: {text}"));
    }
}

#[test]
fn a_disk_that_does_not_sync_is_found_out() {
    let mut failures = (0..20).filter_map(|seed| outcome(World::new(seed).without_sync()).err());
    assert!(failures.any(|text| text.contains("lost")));
}

#[test]
fn a_seed_always_runs_the_same_way() {
    let run = || World::new(1).run();
    assert_eq!(run(), run());
}
