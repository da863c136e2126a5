//! Which listeners would give the store, or its secrets, to the network.

use std::net::SocketAddr;

use crate::{Config, Endpoint, Error, Listener, Service, Tls};

/// What whoever can reach a listener could do there, or `None` if it is local or protected.
fn risk(config: &Config, listener: &Listener) -> Option<&'static str> {
    let (address, tls) = match listener.endpoint {
        Endpoint::Tcp(address) => (address, config.tls.as_ref().filter(|_| !listener.is_plain)),
        Endpoint::Fabric { address, .. } => (address, None),
        Endpoint::Unix { .. } => return None,
    };
    let has_secrets = config.tokens.is_some()
        || listener.service == Service::Memcached && config.memcached.authenticates();
    match (has_secrets, tls) {
        _ if address.ip().to_canonical().is_loopback() => None,
        (true, Some(_)) => None,
        (true, None) => Some("has no TLS, so tokens and passwords cross the network in the clear"),
        (false, tls) if tls.is_some_and(Tls::authenticates) => None,
        (false, _) if listener.service == Service::Admin => {
            Some("has no authentication, so anyone who can reach it can read the metrics")
        }
        (false, _) => {
            Some("has no authentication, so anyone who can reach it can read and write the store")
        }
    }
}

/// Whether the listener answers only `/live` and `/ready`. Probes often have neither TLS nor
/// tokens, so an admin listener that is plain on request is allowed anywhere, without the metrics.
pub(crate) fn serves_only_probes(config: &Config, listener: &Listener) -> bool {
    listener.service == Service::Admin
        && listener.is_plain
        && !config.insecure
        && risk(config, listener).is_some()
}

/// Refuses each listener that has a [`risk`], unless the server is set to be insecure.
pub(crate) fn check(config: &Config) -> Result<(), Error> {
    for listener in config.listeners.iter().filter(|one| !serves_only_probes(config, one)) {
        let Some(risk) = risk(config, listener) else { continue };
        let (service, endpoint) = (listener.service.name(), &listener.endpoint);
        let fault = format!("the {service} listener on {endpoint} is beyond loopback and {risk}");
        if !config.insecure {
            const PROTECT: &str = "protect it by --tls-cert with --tokens or --tls-client-ca";
            let remedy = match (listener.service, endpoint) {
                (_, Endpoint::Fabric { .. }) => "a fabric has no TLS, so".to_owned(),
                (Service::Admin, _) => {
                    format!("{PROTECT}, give it as notls:HOST:PORT for probes alone, or")
                }
                _ => format!("{PROTECT}, or"),
            };
            return Err(Error::settings(&format!(
                "{fault}: {remedy} give --insecure (Config::insecure) on a network that you trust"
            )));
        }
        tracing::warn!("{fault}");
    }
    Ok(())
}

/// The same for the port at which peers connect, which serves the whole store and takes no tokens.
pub(crate) fn check_peers(
    config: &Config,
    address: SocketAddr,
    has_tls: bool,
) -> Result<(), Error> {
    let is_local = address.ip().to_canonical().is_loopback();
    if has_tls || is_local && config.tokens.is_none() {
        return Ok(());
    }
    let peril = if is_local { "takes no tokens" } else { "is beyond loopback" };
    let fault = format!(
        "the peers' listener on {address} {peril} and has no TLS, so anyone who can reach it can read \
         and write the store"
    );
    if !config.insecure {
        return Err(Error::settings(&format!(
            "{fault}: protect it by --peer-cert and --peer-ca, or give --insecure (Config::insecure) on a \
             network that you trust"
        )));
    }
    tracing::warn!("{fault}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{TlsOptions, Tokens};

    #[test]
    fn beyond_loopback_a_listener_needs_tls_and_a_way_to_tell_clients_apart() {
        let directory = tempfile::tempdir().unwrap();
        let [pem, file] = ["pem", "tokens"].map(|name| directory.path().join(name));
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        std::fs::write(&pem, identity.cert.pem() + &identity.signing_key.serialize_pem()).unwrap();
        std::fs::write(&file, "[a]\ntoken = '0123456789abcdef'").unwrap();
        for (address, settings, expected) in [
            ("127.0.0.2:1", "", "all"),
            ("[::ffff:127.0.0.1]:1", "tokens", "all"),
            ("0.0.0.0:1", "", "refused"),
            ("[::]:1", "tokens", "refused"),
            ("0.0.0.0:1", "tls", "refused"),
            ("0.0.0.0:1", "tls tokens", "all"),
            ("0.0.0.0:1", "tls authorities", "all"),
            ("0.0.0.0:1", "tls authorities anonymous", "refused"),
            ("0.0.0.0:1", "tls authorities plain", "refused"),
            ("0.0.0.0:1", "tls tokens plain", "refused"),
            ("0.0.0.0:1", "insecure", "all"),
            ("127.0.0.1:1", "fabric", "all"),
            ("0.0.0.0:1", "fabric tls tokens authorities", "refused"),
            ("0.0.0.0:1", "fabric insecure", "all"),
            ("0.0.0.0:1", "admin", "refused"),
            ("0.0.0.0:1", "admin tls tokens plain", "probes"),
            ("0.0.0.0:1", "admin plain insecure", "all"),
            ("127.0.0.1:1", "admin plain", "all"),
        ] {
            let (has, mut config) = (|word| settings.contains(word), Config::default());
            let service = if has("admin") { Service::Admin } else { Service::Native };
            let endpoint = match address.parse().unwrap() {
                address if has("fabric") => Endpoint::fabric(address, None),
                address => Endpoint::Tcp(address),
            };
            let mut listener = Listener::new(service, endpoint);
            (listener.is_plain, config.insecure) = (has("plain"), has("insecure"));
            let mut tls = TlsOptions::new(pem.clone(), pem.clone());
            tls.client_authorities = has("authorities").then(|| pem.clone());
            tls.allows_anonymous = has("anonymous");
            config.tls = has("tls").then(|| tls.load().unwrap());
            config.tokens = has("tokens").then(|| Tokens::load(&file).unwrap());
            config.listeners.push(listener);
            let served = match check(&config) {
                Err(_) => "refused",
                Ok(()) if serves_only_probes(&config, &config.listeners[0]) => "probes",
                Ok(()) => "all",
            };
            assert_eq!(served, expected, "{address} {settings}");
        }
    }
}
