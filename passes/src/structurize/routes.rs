//! How the edges that leave a piece of code could reach their targets without the selector.
//!
//! An edge falls through if its target is the next thing to run. If it skips something, it must
//! break out of a scope that ends at the target. Breaking from a switch works only if no other
//! switch or loop is in between; breaking from a loop, only if no other loop is.
//!
//! All this is advice to the planner: a wrong guess costs a guard, never correctness.

use smallvec::SmallVec;

/// Structured code has at most four ways out at any point, so a few more are plenty.
const MOST_TARGETS: usize = 8;

/// Bits for the least that an edge must break out of, if it has to skip something.
pub const SWITCH: u8 = 1;
pub const LOOP: u8 = 2;
pub const NOTHING_HELPS: u8 = 4;

/// Names a target, and is smaller the sooner that target runs.
pub type Distance = u64;

/// The edges to one target.
#[derive(Clone, Copy)]
pub struct Route {
    pub distance: Distance,
    /// The needs of the edges that skip nothing so far.
    falling: u8,
    /// The needs of the edges that do.
    pub skipping: u8,
    pub edges: u32,
    /// How many selections end at this target, each with a merge block of its own.
    pub merges: u32,
}

/// The routes to the nearest few targets, nearest first.
#[derive(Clone, Default)]
pub struct Routes {
    list: SmallVec<[Route; 3]>,
    /// Whether some targets were dropped as too far.
    is_cut: bool,
}

impl Routes {
    pub fn edge(distance: Distance) -> Self {
        let list = SmallVec::from_slice(&[Route {
            distance,
            falling: SWITCH,
            skipping: 0,
            edges: 1,
            merges: 0,
        }]);
        Self {
            list,
            is_cut: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn is_complete(&self) -> bool {
        !self.is_cut
    }

    pub fn nearest(&self) -> Distance {
        self.list
            .first()
            .map_or(Distance::MAX, |route| route.distance)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.list.iter()
    }

    pub fn remove(&mut self, distance: Distance) -> Option<Route> {
        let index = self
            .list
            .iter()
            .position(|route| route.distance == distance)?;
        Some(self.list.remove(index))
    }

    pub fn add(&mut self, other: &Self) {
        for route in &other.list {
            match (self.list).binary_search_by_key(&route.distance, |own| own.distance) {
                Ok(index) => {
                    let own = &mut self.list[index];
                    own.falling |= route.falling;
                    own.skipping |= route.skipping;
                    own.edges += route.edges;
                    own.merges += route.merges;
                }
                Err(index) => self.list.insert(index, *route),
            }
        }
        self.is_cut |= other.is_cut || self.list.len() > MOST_TARGETS;
        self.list.truncate(MOST_TARGETS);
    }

    /// Puts back a route that was removed, for a target that has moved.
    pub fn put(&mut self, route: Route, distance: Distance) {
        let index = self.list.partition_point(|own| own.distance < distance);
        self.list.insert(index, Route { distance, ..route });
    }

    /// Adds the other arm of a selection.
    pub fn add_arm(&mut self, other: &Self) {
        let both_fall = matches!((self.list.first(), other.list.first()), (Some(one), Some(two))
            if one.distance == two.distance && one.falling != 0 && two.falling != 0);
        self.add(other);
        if both_fall {
            self.list[0].merges += 1;
        }
    }

    /// More code follows, which all these edges skip.
    pub fn skip(&mut self) {
        for route in &mut self.list {
            route.skipping |= std::mem::take(&mut route.falling);
        }
    }

    /// The code is put in a switch.
    pub fn leave_switch(&mut self) {
        for route in &mut self.list {
            if (route.falling | route.skipping) & SWITCH != 0 {
                route.falling = route.falling & !SWITCH | LOOP;
                route.skipping &= !SWITCH;
            }
            route.merges = 0;
        }
    }

    /// The code is put in a loop.
    pub fn leave_loop(&mut self) {
        self.skip();
        for route in &mut self.list {
            if route.skipping & (SWITCH | LOOP) != 0 {
                route.falling = NOTHING_HELPS;
                route.skipping &= NOTHING_HELPS;
            }
            route.merges = 0;
        }
    }
}
