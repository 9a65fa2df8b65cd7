//! The paths under `/api`, a file for each kind of thing.

mod access_keys;
mod audit;
mod bindings;
mod bridges;
mod cluster;
mod connections;
mod definitions;
mod destinations;
mod exchanges;
mod groups;
mod history;
mod limits;
mod messages;
mod overrides;
pub mod overview;
mod pending;
mod permissions;
mod policies;
mod queues;
mod reports;
mod sessions;
mod subjects;
mod topics;
mod trace;
mod transfer;
mod users;

use super::call::Tag;
use super::routes::Routes;

/// The name that RabbitMQ's tools know the one node by.
const NODE: &str = "braidmq@localhost";

pub fn add(routes: &mut Routes) {
    routes.tag = Tag::Management;
    overview::add(routes);
    exchanges::add(routes);
    queues::add(routes);
    bindings::add(routes);
    connections::add(routes);
    sessions::add(routes);
    topics::add(routes);
    groups::add(routes);
    messages::add(routes);
    transfer::add(routes);
    pending::add(routes);
    destinations::add(routes);
    subjects::add(routes);
    trace::add(routes);
    history::add(routes);
    policies::add(routes);
    bridges::add(routes);

    routes.tag = Tag::Monitoring;
    reports::add(routes);

    routes.tag = Tag::Policymaker;
    overrides::add(routes);

    routes.tag = Tag::Administrator;
    users::add(routes);
    access_keys::add(routes);
    permissions::add(routes);
    definitions::add(routes);
    audit::add(routes);
    limits::add(routes);
    cluster::add(routes);
}

fn yes() -> bool {
    true
}
