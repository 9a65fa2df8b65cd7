//! Finds the faults of a [`Config`] that show with no port and no data.

use std::net::IpAddr;

use super::Config;
use super::tls::Material;
use crate::access::Tokens;

/// Loads the files that `config` names. A broker may be running on its ports and its folder.
pub fn check(config: &Config) -> Result<(), String> {
    config.tokens.clone().map(Tokens::open).transpose()?;
    config.bridges.as_deref().map(crate::bridge::file::read).transpose()?;
    if let Some(settings) = &config.tls {
        Material::load(settings)?.check_expiry(settings)?;
    }
    let folder = &config.data_dir;
    if let Some(file) = folder.ancestors().find(|path| path.exists()).filter(|it| !it.is_dir()) {
        return Err(format!("cannot use {}: {} is not a folder", folder.display(), file.display()));
    }
    for (index, a) in config.endpoints.iter().enumerate() {
        for b in &config.endpoints[..index] {
            let (ip, other, port) = (a.address.ip(), b.address.ip(), a.address.port());
            // `[::]` takes IPv4 too.
            let covers = |wide: IpAddr, ip: IpAddr| {
                wide.is_unspecified() && (wide.is_ipv6() || ip.is_ipv4())
            };
            let overlap = ip == other || covers(ip, other) || covers(other, ip);
            if overlap && port != 0 && port == b.address.port() {
                return Err(format!("{} and {} both have port {port}", b.names()[0], a.names()[0]));
            }
        }
    }
    Ok(())
}
