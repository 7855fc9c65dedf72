//! A switch's cases: which fall into which, and which is better placed after the switch.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::tree::{Part, Tree};
use crate::graph::{BlockId, Graph};
use crate::structurize::routes::{Distance, Routes};

/// Cases that each fall into the next.
struct Chain {
    cases: SmallVec<[BlockId; 2]>,
    routes: Routes,
}

impl Tree<'_> {
    pub(super) fn shape_switch(&mut self, block: BlockId) -> Routes {
        let branch = std::mem::take(self.branch_mut(Part::Block(block)));
        let mut chains: Vec<Chain> = (branch.arms.iter())
            .map(|&arm| Chain {
                cases: smallvec![arm],
                routes: self.routes[arm].clone(),
            })
            .collect();
        let mut followers = self.extend_chains(block, &mut chains, &branch.followers);

        let cases = chains.iter().flat_map(|chain| chain.cases.iter().copied());
        let cases: FxHashSet<BlockId> = cases.collect();
        let mut routes = Routes::default();
        for target in self.reducible.graph.successors(block) {
            if !cases.contains(&target) {
                routes.add(&Routes::edge(self.distance(block, target)));
            }
        }
        if followers.is_empty()
            && let Some(index) = self.merge_among(&chains, routes.nearest())
        {
            followers.push(chains.remove(index).cases[0]);
        }
        chains.iter().for_each(|chain| routes.add(&chain.routes));
        routes.leave_switch();

        let branch = self.branch_mut(Part::Block(block));
        branch.arms = chains.into_iter().flat_map(|chain| chain.cases).collect();
        branch.followers = followers;
        routes
    }

    /// Makes a case of each follower that only the switch and one case lead to; returns the rest.
    fn extend_chains(
        &mut self,
        block: BlockId,
        chains: &mut [Chain],
        followers: &[BlockId],
    ) -> SmallVec<[BlockId; 4]> {
        let mut chain_leading_to = FxHashMap::default();
        for (index, chain) in chains.iter().enumerate() {
            chain_leading_to.extend(chain.routes.iter().map(|route| (route.distance, index)));
        }
        let mut rest = SmallVec::new();
        for &follower in followers {
            let distance = self.distances[follower];
            let is_last_left = rest.is_empty() && followers.last() == Some(&follower);
            let index = chain_leading_to.get(&distance).copied().filter(|&index| {
                self.can_fall_into(block, &chains[index], follower)
                    && !(is_last_left && self.is_better_as_merge(block, chains, follower))
            });
            let Some(index) = index else {
                rest.push(follower);
                continue;
            };
            let chain = &mut chains[index];
            chain.cases.push(follower);
            chain.routes.remove(distance);
            chain.routes.skip();
            chain.routes.add(&self.routes[follower]);
            chain_leading_to.extend(chain.routes.iter().map(|route| (route.distance, index)));
            self.branch_mut(self.part_for(follower)).is_fallen_into = true;
        }
        rest
    }

    fn can_fall_into(&self, block: BlockId, chain: &Chain, follower: BlockId) -> bool {
        let reducible = self.reducible;
        let has_all_other_edges = chain.routes.iter().any(|route| {
            route.distance == self.distances[follower]
                && route.skipping == 0
                && route.edges + 1 == self.forward_edges[follower]
        });
        has_all_other_edges
            && reducible.predecessors[follower].binary_search(&block).is_ok()
            // Lanes that fall into a case needn't meet those that the switch sends there.
            && !reducible.leads_to_convergent[follower]
    }

    /// Whether the rest of the switch can do without a `break` that goes past `follower`.
    fn is_better_as_merge(&self, block: BlockId, chains: &[Chain], follower: BlockId) -> bool {
        let targets = self.reducible.graph.successors(block);
        let direct = targets.map(|target| self.distance(block, target));
        let routes = chains.iter().flat_map(|chain| chain.routes.iter());
        let beyond = (direct.chain(routes.map(|route| route.distance)))
            .filter(|&distance| distance >> 32 > self.distances[follower] >> 32)
            .min();
        let repeat = self.homes[block].map_or(Distance::MAX, |id| self.repeat_distances[id]);
        beyond.is_none_or(|beyond| beyond >= repeat || beyond > self.routes[follower].nearest())
    }

    /// The only case that goes on to what runs next. After the switch, it has one `break` more.
    fn merge_among(&self, chains: &[Chain], nearest_direct: Distance) -> Option<usize> {
        let size = |chain: &Chain| self.reducible.dominators.span(chain.cases[0]).len();
        let by_nearest = |(_, chain): &(usize, &Chain)| (chain.routes.nearest(), !size(chain));
        let (index, best) = chains.iter().enumerate().min_by_key(by_nearest)?;
        let nearest = best.routes.nearest();
        let all = chains.iter().map(|chain| chain.routes.nearest());
        let sharers = all.chain([nearest_direct]).filter(|&it| it <= nearest);
        let is_alone = sharers.count() == 1 || nearest.min(nearest_direct) == Distance::MAX;
        (is_alone && best.cases.len() == 1).then_some(index)
    }
}
