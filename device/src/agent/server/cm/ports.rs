//! rdma_cm's ports: who is bound where, and who listens.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use kernel_abi::ucm::space;
use rustix::io::{Errno, Result};
use transport::cm::Id;
use wire::cm::service_id;

use crate::agent::Listener;
use crate::agent::cm::Sharing;

const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

#[derive(Clone, Copy)]
struct Binding {
    address: IpAddr,
    sharing: Sharing,
    listening: bool,
}

impl Binding {
    fn covers(&self, address: IpAddr) -> bool {
        let both_families = self.address.is_ipv6() && !self.sharing.own_family_only;
        let family_fits = both_families || self.address.is_ipv4() == address.is_ipv4();
        self.address == address || self.address.is_unspecified() && family_fits
    }

    fn clashes_with(&self, other: &Self) -> bool {
        let yields = |binding: &Self| binding.sharing.reuse_address && !binding.listening;
        !(yields(self) && yields(other))
            && (self.covers(other.address) || other.covers(self.address))
    }
}

#[derive(Default)]
pub struct Ports {
    /// By service ID, which is the port space and the port.
    bindings: BTreeMap<(u64, Id), Binding>,
    /// The connections that came in through each port, of whatever space.
    admitted: BTreeSet<(u16, Id)>,
    services: BTreeMap<Id, u64>,
}

impl Ports {
    pub fn bind(
        &mut self,
        id: Id,
        space: u16,
        address: SocketAddr,
        sharing: Sharing,
    ) -> Result<u16> {
        let port = match address.port() {
            0 => self.unused_port(space).ok_or(Errno::ADDRNOTAVAIL)?,
            port => port,
        };
        let binding = Binding { address: address.ip(), sharing, listening: false };
        self.put(service_id(space, port), id, binding).map(|()| port)
    }

    pub fn share(&mut self, id: Id, sharing: Sharing) -> Result<()> {
        self.change(id, |binding| Binding { sharing, ..binding })
    }

    pub fn listen(&mut self, id: Id) -> Result<()> {
        self.change(id, |binding| Binding { listening: true, ..binding })
    }

    pub fn listener(&self, service: u64, destination: IpAddr) -> Option<Id> {
        let mut listeners = self.bound_to(service).filter(|(_, binding)| binding.listening);
        listeners.find(|(_, binding)| binding.covers(destination)).map(|(id, _)| id)
    }

    pub fn describe_listener(&self, id: Id) -> Option<Listener> {
        let service = *self.services.get(&id)?;
        let binding = self.bindings.get(&(service, id)).filter(|binding| binding.listening)?;
        let port_space = match (service >> 16) as u16 {
            space::TCP => "TCP",
            space::UDP => "UDP",
            space::IPOIB => "IPOIB",
            _ => "IB",
        };
        let address = SocketAddr::new(binding.address, service as u16);
        Some(Listener { port_space: port_space.into(), address })
    }

    pub fn unbind(&mut self, id: Id) {
        if let Some(service) = self.services.remove(&id) {
            self.bindings.remove(&(service, id));
            self.admitted.remove(&(service as u16, id));
        }
    }

    pub fn note_admission(&mut self, id: Id, service: u64) {
        self.services.insert(id, service);
        self.admitted.insert((service as u16, id));
    }

    pub fn has_connections(&self, service: u64) -> bool {
        let port = service as u16;
        self.admitted.range((port, 0)..=(port, Id::MAX)).next().is_some()
    }

    fn change(&mut self, id: Id, change: impl FnOnce(Binding) -> Binding) -> Result<()> {
        let service = *self.services.get(&id).ok_or(Errno::INVAL)?;
        let binding = *self.bindings.get(&(service, id)).ok_or(Errno::INVAL)?;
        self.put(service, id, change(binding))
    }

    fn put(&mut self, service: u64, id: Id, binding: Binding) -> Result<()> {
        if self.bound_to(service).any(|(rival, other)| rival != id && other.clashes_with(&binding))
        {
            return Err(Errno::ADDRINUSE);
        }
        self.bindings.insert((service, id), binding);
        self.services.insert(id, service);
        Ok(())
    }

    fn unused_port(&self, space: u16) -> Option<u16> {
        let start = fastrand::u16(EPHEMERAL);
        let mut round = (start..=*EPHEMERAL.end()).chain(*EPHEMERAL.start()..start);
        round.find(|&port| self.bound_to(service_id(space, port)).next().is_none())
    }

    fn bound_to(&self, service: u64) -> impl Iterator<Item = (Id, &Binding)> {
        let bound = self.bindings.range((service, 0)..=(service, Id::MAX));
        bound.map(|(&(_, id), binding)| (id, binding))
    }
}

#[test]
fn bindings_clash_as_sockets_do() {
    let plain = Sharing::default();
    let reuse = Sharing { reuse_address: true, ..plain };
    let v6_only = Sharing { own_family_only: true, ..plain };
    for (first, second, sharing, clash) in [
        ("10.0.0.1:7", "10.0.0.1:7", plain, true),
        ("10.0.0.1:7", "10.0.0.2:7", plain, false),
        ("10.0.0.1:7", "0.0.0.0:7", plain, true),
        ("10.0.0.1:7", "0.0.0.0:7", reuse, false),
        ("[::]:7", "10.0.0.1:7", plain, true),
        ("[::]:7", "0.0.0.0:7", v6_only, false),
        ("[::]:7", "[::1]:7", v6_only, true),
    ] {
        let mut ports = Ports::default();
        ports.bind(1, 6, first.parse().unwrap(), sharing).unwrap();
        assert_eq!(ports.bind(2, 17, second.parse().unwrap(), plain), Ok(7));
        let outcome = ports.bind(3, 6, second.parse().unwrap(), sharing);
        assert_eq!(outcome.is_err(), clash, "{first} and {second}");
        assert_eq!(ports.listen(1).is_err(), sharing.reuse_address, "{first} listening");
    }
}
