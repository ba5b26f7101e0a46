//! The reads of machines that a Node and its certificate requests share.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use reconciler_model::{Machine, FactSet, OptionalFacts};
use reconciler_talos::Route;

use crate::shared_read::SharedRead;

/// How many reads are kept after their passes end, for a pass that starts just after. A read can be
/// large, so this is small.
const KEPT_READS: usize = 64;

/// A machine that was read.
#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) machine: Arc<Machine>,
    pub(crate) route: Route,
    /// The facts that were asked of it.
    pub(crate) needs: FactSet,
}

/// The latest reads of one machine.
#[derive(Default)]
pub(crate) struct MachineRead {
    pub(crate) found: SharedRead<Found>,
    /// Kept so that a retry after a conflict does not read them again.
    pub(crate) optional: SharedRead<Arc<OptionalFacts>>,
}

/// A Node's uid, and the addresses at which its machine is asked for.
type Key = (String, Vec<IpAddr>);

#[derive(Default)]
pub(crate) struct Machines(Mutex<Reads>);

#[derive(Default)]
struct Reads {
    all: HashMap<Key, Weak<MachineRead>>,
    latest: VecDeque<Arc<MachineRead>>,
}

impl Machines {
    pub(crate) fn of(&self, uid: &str, addresses: &[IpAddr]) -> Arc<MachineRead> {
        let (mut reads, key) = (self.0.lock(), (uid.to_owned(), addresses.to_vec()));
        if let Some(read) = reads.all.get(&key).and_then(Weak::upgrade) {
            return read;
        }
        if reads.all.len() == reads.all.capacity() {
            reads.all.retain(|_, read| read.strong_count() > 0);
        }
        let read = Arc::default();
        reads.all.insert(key, Arc::downgrade(&read));
        reads.latest.truncate(KEPT_READS - 1);
        reads.latest.push_front(read.clone());
        read
    }
}

/// The facts that `a` or `b` needs.
pub(crate) fn union(a: FactSet, b: FactSet) -> FactSet {
    FactSet {
        nodename: a.nodename || b.nodename,
        system: a.system || b.system,
        own_names: a.own_names || b.own_names,
    }
}
