//! The reads of machines that a Node and its certificate requests share.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use reconciler_model::{Machine, Needs};

use crate::shared_read::SharedRead;

/// How many reads outlive their passes, for a pass that is a moment behind. One can be large.
const KEPT_READS: usize = 64;

/// A machine, and which facts were asked of it.
pub(crate) type MachineRead = SharedRead<(Arc<Machine>, Needs)>;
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
pub(crate) fn union(a: Needs, b: Needs) -> Needs {
    Needs {
        nodename: a.nodename || b.nodename,
        system: a.system || b.system,
        own_names: a.own_names || b.own_names,
    }
}
