//! Chooses a job's network, the same on every PE, and starts it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use oxshmem_bootstrap::Bootstrap;
use oxshmem_sys::fabric::{self, Endpoint, Offer};
use oxshmem_sys::interfaces::{self, Interface};

use super::ofi::{Bundling, DEPTH, Ofi};
use super::tcp::{self, Tcp};
use super::{Network, Setup, fault};
use crate::error::{Error, Result, message};
use crate::segment::{SegmentId, Segments};
use crate::settings::{Net, Settings};

/// The providers that are worth choosing unasked: Slingshot, EFA, Omni-Path, and InfiniBand and RoCE.
pub const RDMA: [&str; 5] = ["cxi", "efa", "opx", "psm2", "verbs;ofi_rxm"];
/// The one to take when libfabric is asked for and offers none of those.
const OVER_SOCKETS: &str = "tcp;ofi_rxm";

/// Longer than a switch takes to find another path.
const PATIENCE: Duration = Duration::from_secs(30);

impl Network {
    /// `nodes` names each PE's node, and `crowded` says whether this machine has more PEs than processors.
    pub fn start(
        bootstrap: &mut Bootstrap,
        settings: &Settings,
        segments: &Arc<Segments>,
        nodes: Vec<u32>,
        crowded: bool,
    ) -> Result<Self> {
        let segments = segments.clone();
        let setup = Setup {
            me: bootstrap.rank(),
            secret: bootstrap.secret(),
            memory: Box::new(
                move |segment| if segment == SegmentId::Gpu { 0..0 } else { segments.extent(segment).range() },
            ),
            patience: settings.net_timeout.unwrap_or(PATIENCE).max(Duration::from_secs(1)),
            on_fault: fault::end_the_job(),
        };
        let explain = |text: fmt::Arguments| {
            if settings.debug {
                eprintln!("{}", message("shmem_init", &text));
            }
        };
        let (choice, one_host) = (settings.iface.as_deref(), bootstrap.one_host());
        let mut fabric = match settings.net {
            Some(Net::Ofi) => Some(open_fabric(choice, one_host, true, nodes.len()).map_err(Error::system(
                "use libfabric, as OXSHMEM_NET=ofi asks (it is in the package libfabric1; OXSHMEM_NET=tcp needs nothing)",
            ))?),
            None if fabric::has_rdma_device() => open_fabric(choice, one_host, false, nodes.len())
                .inspect_err(|cause| explain(format_args!("the RDMA device is not used: {cause}")))
                .ok(),
            _ => None,
        };
        let name = fabric.as_mut().map(|(_, endpoint)| endpoint.name()).transpose();
        let name = name.map_err(Error::system("name the libfabric endpoint"))?;
        let kind = fabric.as_ref().map(|(offer, _)| (offer.provider.clone(), offer.address.map(|it| it.is_ipv6())));
        let cards = bootstrap.allgather(&(crowded, kind.clone(), name))?;
        let (crowded, nodes) = (cards.iter().any(|(crowded, ..)| *crowded), nodes.into());

        match (fabric, cards.iter().position(|(_, theirs, _)| *theirs != kind)) {
            (Some((Offer { provider, domain, .. }, endpoint)), None) => {
                let name = format!("libfabric's {provider} on {domain}");
                explain(format_args!("the network is {name}"));
                let names: Vec<_> = cards.into_iter().filter_map(|(.., name)| name).collect();
                let pins_memory = endpoint.pins_memory();
                let bundling = Bundling::new(&provider, RDMA.contains(&&*provider));
                let transport = Ofi::start(setup, endpoint, bundling, &names, bootstrap)?;
                Ok(Self { transport, coherent_atomics: bundling.atomics, pins_memory, nodes, crowded, name })
            }
            (Some((Offer { provider, domain, .. }, _)), Some(pe)) if settings.net.is_some() => {
                Err(Error::Invalid(format!(
                    "this PE would use libfabric's {provider} on {domain}, but PE {pe} would use another provider or kind of address. \
                 Give all PEs the same OXSHMEM_NET, OXSHMEM_IFACE and FI_PROVIDER"
                )))
            }
            _ => {
                let (transport, address) = start_tcp(setup, bootstrap, choice)?;
                explain(format_args!("the network is TCP on {address}"));
                Ok(Self { transport, coherent_atomics: true, pins_memory: false, nodes, crowded, name: "TCP".into() })
            }
        }
    }
}

/// The interfaces to use. PEs that share a network namespace need only loopback, though a bad choice is still an error.
fn interfaces(choice: Option<&str>, one_host: bool) -> io::Result<Vec<Interface>> {
    match (choice, one_host) {
        (None, true) => Ok(vec![Interface { name: "lo".into(), address: Ipv4Addr::LOCALHOST.into(), prefix: 8 }]),
        _ => interfaces::candidates(choice),
    }
}

/// Opens the best RDMA provider or, if `any` will do, the best other one.
fn open_fabric(choice: Option<&str>, one_host: bool, any: bool, n_pes: usize) -> io::Result<(Offer, Endpoint)> {
    let mut offers = fabric::offers()?;
    let interfaces = interfaces(choice, one_host).unwrap_or_default();
    let place = |offer: &Offer| interfaces.iter().position(|interface| Some(interface.address) == offer.address);
    let named = |offer: &Offer| choice.is_none_or(|choice| choice.split(',').any(|name| name.trim() == offer.domain));
    offers.retain(|offer| match RDMA.contains(&&*offer.provider) {
        true => named(offer) || place(offer).is_some(),
        false => any && offer.provider != "shm" && (place(offer).is_some() || offer.address.is_none()),
    });
    offers.sort_by_key(|offer| {
        (!RDMA.contains(&&*offer.provider), offer.provider != OVER_SOCKETS, place(offer).unwrap_or(usize::MAX))
    });
    let offer = offers.into_iter().next().ok_or_else(|| {
        io::Error::other(
            "no provider has messages, RMA and atomics here, within what FI_PROVIDER and OXSHMEM_IFACE allow",
        )
    })?;
    Endpoint::open(&offer, n_pes, 2 * DEPTH).map(|endpoint| (offer, endpoint))
}

fn start_tcp(setup: Setup, bootstrap: &mut Bootstrap, choice: Option<&str>) -> Result<(Arc<Tcp>, SocketAddr)> {
    let one_host = bootstrap.one_host();
    let mine = interfaces(choice, one_host).map_err(Error::system("choose a network interface"))?;
    let addresses: Vec<_> = mine.iter().map(|interface| interface.address).collect();
    let bound: IpAddr = match addresses[..] {
        _ if one_host => Ipv4Addr::LOCALHOST.into(),
        [only] => only,
        _ if addresses.iter().any(IpAddr::is_ipv6) => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    let listen = || {
        let listener = tcp::listen((bound, 0).into())?;
        let address = listener.local_addr()?.as_socket().expect("an IP socket");
        Ok((listener, address))
    };
    let (listener, address) = listen().map_err(Error::system(format_args!("listen on {bound}")))?;
    let cards = bootstrap.allgather(&(address.port(), if one_host { vec![bound] } else { addresses }))?;
    let host = bootstrap.nodes()[setup.me];
    let reach = |(pe, (port, theirs)): (usize, &(u16, Vec<IpAddr>))| {
        let shared = one_host || bootstrap.nodes()[pe] == host;
        let best =
            if shared { theirs.first().copied() } else { interfaces::order_for_peer(&mine, theirs).first().copied() };
        best.map(|best| SocketAddr::new(best, *port)).ok_or_else(|| {
            Error::Invalid(format!(
                "PE {pe} is on another node, but offers only the addresses {theirs:?}, which would lead back to this \
                 one. Set OXSHMEM_IFACE to an interface that joins all nodes"
            ))
        })
    };
    let addresses = cards.iter().enumerate().map(reach).collect::<Result<_>>()?;
    Ok((Tcp::start(setup, listener, addresses).map_err(Error::system("start the progress thread"))?, address))
}
