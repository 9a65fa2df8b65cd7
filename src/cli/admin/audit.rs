//! `braidmq audit`.

use clap::Args;

use super::http::Target;
use super::order::{Order, Run};
use super::{Fallible, carry_out};

#[derive(Args)]
pub struct Flags {
    /// Only changes to this kind of thing, such as user, policy or queue
    #[arg(long)]
    kind: Option<String>,
    /// Only changes that this user made
    #[arg(long, value_name = "USER")]
    by: Option<String>,
    /// Only changes in --vhost [default: in all, and to users]
    #[arg(long)]
    only_vhost: bool,
    #[command(flatten)]
    run: Run,
    #[command(flatten)]
    target: Target,
}

pub fn run(Flags { kind, by, only_vhost, run, target }: Flags) -> Fallible {
    let path = ["audit"].into_iter().chain(only_vhost.then_some(&*target.vhost));
    let order = Order::list(path, "id time user address action kind vhost name after");
    carry_out(&target, run.of(order).with("kind", kind).with("user", by))
}
