//! XRC domains, and the XRC_RECV QPs that belong to them.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use rustix::io::{Errno, Result};

use super::holders::Holders;
use crate::agent::table::{FIRST_XRC_QPN, Table, XRC_QPS};
use crate::sys::shared::Shared;

struct Domain {
    inode: Option<(u64, u64)>,
    processes: Holders<u32>,
}

struct Target {
    xrcd: u32,
    processes: Holders<u32>,
}

pub struct Domains {
    domains: HashMap<u32, Domain>,
    last_domain: u32,
    targets: HashMap<u32, Target>,
    next_record: usize,
    table: Rc<Shared<Table>>,
}

impl Domains {
    pub fn new(table: Rc<Shared<Table>>) -> Self {
        let (domains, targets) = Default::default();
        Self { domains, last_domain: 0, targets, next_record: fastrand::usize(..XRC_QPS), table }
    }

    pub fn open(
        &mut self,
        process: u32,
        inode: Option<(u64, u64)>,
        create: bool,
        exclusive: bool,
    ) -> Result<u32> {
        let found =
            self.domains.iter().find(|(_, domain)| inode.is_some() && domain.inode == inode);
        let xrcd = match found {
            Some(_) if exclusive => return Err(Errno::INVAL),
            Some((&xrcd, _)) => xrcd,
            None if inode.is_some() && !create => return Err(Errno::AGAIN),
            None => {
                self.last_domain = self.last_domain.checked_add(1).ok_or(Errno::NOMEM)?;
                self.last_domain
            }
        };
        let fresh = Domain { inode, processes: Holders::default() };
        self.domains.entry(xrcd).or_insert(fresh).processes.add(process);
        Ok(xrcd)
    }

    pub fn close(&mut self, process: u32, xrcd: u32) -> Result<()> {
        let domain = self.domains.get_mut(&xrcd).ok_or(Errno::INVAL)?;
        domain.processes.remove(process)?;
        if domain.processes.is_empty() {
            self.domains.remove(&xrcd);
        }
        Ok(())
    }

    pub fn create_qp(&mut self, process: u32, xrcd: u32) -> Result<u32> {
        self.check_open(process, xrcd)?;
        let qpn_of = |index: usize| FIRST_XRC_QPN + index as u32;
        let mut round = (self.next_record..XRC_QPS).chain(0..self.next_record);
        let index = round.find(|&index| !self.targets.contains_key(&qpn_of(index)));
        let index = index.ok_or(Errno::NOMEM)?;
        self.next_record = index + 1;

        let (qpn, record) = (qpn_of(index), &self.table.xrc_records[index]);
        record.words.iter().for_each(|word| word.store(0, Relaxed));
        record.xrcd.store(xrcd, Relaxed);
        record.qpn.store(qpn, Release);
        self.targets.insert(qpn, Target { xrcd, processes: Holders::default() });
        self.open_qp(process, xrcd, qpn).map(|()| qpn)
    }

    pub fn open_qp(&mut self, process: u32, xrcd: u32, qpn: u32) -> Result<()> {
        self.check_open(process, xrcd)?;
        let target = self.targets.get_mut(&qpn).filter(|target| target.xrcd == xrcd);
        target.ok_or(Errno::INVAL)?.processes.add(process);
        Ok(())
    }

    pub fn release_qp(&mut self, process: u32, qpn: u32) -> Result<()> {
        let target = self.targets.get_mut(&qpn).ok_or(Errno::INVAL)?;
        target.processes.remove(process)?;
        if target.processes.is_empty() {
            self.targets.remove(&qpn);
            free_record(&self.table, qpn);
        }
        Ok(())
    }

    /// The processes that have the QP open.
    pub fn openers(&self, qpn: u32) -> Vec<u32> {
        self.targets.get(&qpn).into_iter().flat_map(|target| target.processes.iter()).collect()
    }

    pub fn forget(&mut self, process: u32) {
        let others = |holder| holder != process;
        self.domains.retain(|_, domain| domain.processes.retain(others));
        for (qpn, _) in self.targets.extract_if(|_, target| !target.processes.retain(others)) {
            free_record(&self.table, qpn);
        }
    }

    fn check_open(&self, process: u32, xrcd: u32) -> Result<()> {
        let open = self.domains.get(&xrcd).is_some_and(|domain| domain.processes.contains(process));
        if open { Ok(()) } else { Err(Errno::INVAL) }
    }
}

fn free_record(table: &Table, qpn: u32) {
    table.xrc_records[(qpn - FIRST_XRC_QPN) as usize].qpn.store(0, Release);
}

#[test]
fn a_qp_outlives_its_creator_but_not_its_last_opener() {
    let table = Rc::new(Shared::<Table>::create("test").unwrap().0);
    let mut domains = Domains::new(table.clone());
    let file = Some((1, 2));
    assert_eq!(domains.open(1, file, false, false), Err(Errno::AGAIN));
    let xrcd = domains.open(1, file, true, true).unwrap();
    assert_eq!(domains.open(2, file, true, true), Err(Errno::INVAL));
    assert_eq!(domains.open(2, file, false, false), Ok(xrcd));
    let private = domains.open(2, None, true, false).unwrap();

    let qpn = domains.create_qp(1, xrcd).unwrap();
    assert_eq!(domains.open_qp(2, private, qpn), Err(Errno::INVAL));
    domains.open_qp(2, xrcd, qpn).unwrap();
    domains.forget(1);
    assert_eq!(table.xrc_record(qpn).map(|record| record.xrcd.load(Relaxed)), Some(xrcd));
    domains.release_qp(2, qpn).unwrap();
    assert!(table.xrc_record(qpn).is_none());
    domains.close(2, xrcd).unwrap();
    assert_eq!(domains.open(2, file, false, false), Err(Errno::AGAIN));
}
