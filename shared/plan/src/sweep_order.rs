//! Orders the Nodes of a sweep, so that none is starved if sweeps keep running out of time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use reconciler_model::{Kind, Node, Report};

/// For how many sweeps in a row each Node has been left out.
///
/// A process that sweeps only once has no such memory. For it the order is random, so that every
/// Node has the same chance in each run.
#[derive(Default)]
pub struct SweepOrder(HashMap<String, u32>);

impl SweepOrder {
    /// Sorts uninitialised Nodes first, then the `requesters` of certificates, then the Nodes that
    /// have waited longest. Every Node counts as missed until [`SweepOrder::served`] records it.
    pub fn sort(&mut self, nodes: &mut [Node], requesters: &BTreeSet<&str>) {
        let waited =
            |node: &Node| self.0.get(node.name()).map_or(1, |count| count.saturating_add(1));
        let missed: HashMap<_, _> =
            nodes.iter().map(|node| (node.name().to_owned(), waited(node))).collect();
        nodes.sort_by_cached_key(|node| {
            let urgency = (node.is_uninitialized(), requesters.contains(node.name()));
            (Reverse(urgency), Reverse(missed[node.name()]), fastrand::u32(..))
        });
        self.0 = missed;
    }

    /// Notes the Nodes that a sweep reached.
    pub fn served(&mut self, report: &Report) {
        for result in report.results.iter().filter(|result| result.kind == Kind::Node) {
            self.0.remove(&result.name);
        }
        self.0.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use reconciler_model::{ObjectResult, Outcome, Taint, keys};

    use super::*;

    #[test]
    fn short_sweeps_take_the_uninitialised_first_and_the_rest_in_turn() {
        let mut nodes = vec![Node::default(); 10];
        nodes.iter_mut().enumerate().for_each(|(n, node)| node.metadata.name = n.to_string());
        nodes[7].spec.taints.push(Taint { key: keys::UNINITIALIZED.into(), ..Taint::default() });

        let mut order = SweepOrder::default();
        let mut reached = BTreeSet::new();
        for _ in 0..3 {
            order.sort(&mut nodes, &BTreeSet::new());
            assert_eq!(nodes[0].name(), "7");
            let results = nodes[..4]
                .iter()
                .map(|node| ObjectResult::new(Kind::Node, node.name(), Outcome::Unchanged));
            let report = Report { results: results.collect(), remaining: 6 };
            order.served(&report);
            reached.extend(report.results.into_iter().map(|result| result.name));
        }
        assert_eq!(reached.len(), 10);
    }
}
