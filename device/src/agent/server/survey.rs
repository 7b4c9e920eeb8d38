//! Gathers `ferroce status` from the processes, without waiting long for a stopped one.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Agent;
use crate::agent::protocol::{Bulletin, Refusal};
use crate::agent::{ProcessStatus, Status};
use crate::counters::Totals;
use crate::status::ProcessReport;

const PATIENCE: Duration = Duration::from_secs(1);

/// A status request that is not yet answered. Its token is the asking client's number.
pub struct Survey {
    pub deadline: Instant,
    processes: BTreeMap<u32, ProcessStatus>,
}

impl Agent {
    pub(super) fn port_counters(&self) -> Totals {
        let mut sum = self.counted_before;
        sum += self.cm.counters.totals();
        self.processes.values().for_each(|process| sum += process.presence.totals());
        sum
    }

    pub(super) fn start_survey(&mut self, client: u32) {
        let mut processes = BTreeMap::new();
        for (&id, process) in &mut self.processes {
            process.tell(&Bulletin::Report { token: client.into() });
            processes.insert(id, process.status(self.cm.listeners(id)));
        }
        self.surveys.insert(client, Survey { deadline: Instant::now() + PATIENCE, processes });
    }

    pub(super) fn take_report(&mut self, process: u32, token: u64, report: ProcessReport) {
        let survey = u32::try_from(token).ok().and_then(|client| self.surveys.get_mut(&client));
        if let Some(status) = survey.and_then(|survey| survey.processes.get_mut(&process)) {
            status.report = Some(report);
        }
    }

    pub(super) fn finish_surveys(&mut self, now: Instant) {
        let finished = self.surveys.extract_if(.., |_, survey| {
            survey.processes.retain(|id, _| self.processes.contains_key(id));
            now >= survey.deadline
                || survey.processes.values().all(|status| status.report.is_some())
        });
        for (client, survey) in finished.collect::<Vec<_>>() {
            let processes = survey.processes.into_values().collect();
            let status = Status { agent_pid: 0, processes, counters: self.port_counters() };
            if let Some(client) = self.clients.get_mut(&client) {
                client.calls.post(&Ok::<_, Refusal>(status), Vec::new());
            }
        }
    }
}
