//! The kinds of fault, and how often each has really happened.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

macro_rules! troubles {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Trouble { $($(#[$doc])* $name,)* }

        const ALL: &[Trouble] = &[$(Trouble::$name,)*];
    };
}

troubles! {
    RequestDropped,
    RequestHung,
    /// It arrives late, even if its sender has been killed since.
    RequestDelayed,
    Answered429,
    Answered500,
    /// The write was stored.
    ReplyLost,
    /// The apiserver refused a write because the Node had changed.
    WriteConflict,
    /// A request came with a token that had been rotated.
    TokenRefused,
    ApiserverRestarted,
    TalosRestarted,
    TalosSilenced,
    TalosAuthorityRotated,
    MachineDown,
    MachineHung,
    MachineSlow,
    MetadataLate,
    EventDoubled,
    EventReordered,
    EventLost,
    RivalWrote,
    NodeReplaced,
    /// The product has deleted a preempted Node.
    NodeDeleted,
    /// It had a request in hand.
    CopyKilled,
    /// It had released a Node since it started.
    RelayKilled,
    /// Likewise.
    LambdaKilled,
}

#[derive(Clone, Default)]
pub struct Tally(Arc<Mutex<BTreeMap<Trouble, usize>>>);

impl Tally {
    pub fn count(&self, trouble: Trouble) {
        *self.0.lock().entry(trouble).or_default() += 1;
    }

    pub fn counts(&self) -> BTreeMap<Trouble, usize> {
        self.0.lock().clone()
    }

    /// The kinds that have not happened yet.
    pub fn missing(&self) -> Vec<Trouble> {
        let counts = self.0.lock();
        ALL.iter().copied().filter(|trouble| !counts.contains_key(trouble)).collect()
    }
}
