//! Finds the items that make a test fail.

/// With more at fault than this, the cause is not in a few functions, and the search would take hours.
pub const MOST_AT_FAULT: usize = 64;
/// How often a group must fail again, as one wrong answer leads a bisection to an innocent item.
const CONFIRMATIONS: usize = 2;

#[derive(Debug, PartialEq)]
pub enum Search<T> {
    /// Each group fails, and needs all its members to. Without the groups, the rest passes.
    Found(Vec<Vec<T>>),
    /// The groups found before the search gave up.
    TooMany(Vec<Vec<T>>),
    /// The same items both failed and passed.
    Unsteady,
}

/// `fails` tries a subset. It is known to be true for all the items, and false for none of them.
pub fn search<T: Copy + PartialEq, E>(
    items: &[T],
    mut fails: impl FnMut(&[T]) -> Result<bool, E>,
) -> Result<Search<T>, E> {
    let (mut rest, mut groups) = (items.to_vec(), Vec::new());
    while !rest.is_empty() {
        let room = MOST_AT_FAULT - (items.len() - rest.len());
        let Some(group) = failing_group(&rest, room, &mut fails)? else {
            return Ok(Search::TooMany(groups));
        };
        for _ in 0..CONFIRMATIONS {
            if !fails(&group)? {
                return Ok(Search::Unsteady);
            }
        }
        rest.retain(|item| !group.contains(item));
        groups.push(group);
        if !rest.is_empty() && !fails(&rest)? {
            break;
        }
    }
    Ok(Search::Found(groups))
}

/// The last item of the shortest failing prefix is needed. Any partners that it has lie before it.
fn failing_group<T: Copy, E>(
    mut items: &[T],
    room: usize,
    fails: &mut impl FnMut(&[T]) -> Result<bool, E>,
) -> Result<Option<Vec<T>>, E> {
    let mut group = Vec::new();
    while group.len() < room {
        let (mut passing, mut failing) = (0, items.len());
        while failing - passing > 1 {
            let middle = passing.midpoint(failing);
            match fails(&[&items[..middle], &group].concat())? {
                true => failing = middle,
                false => passing = middle,
            }
        }
        group.insert(0, items[passing]);
        items = &items[..passing];
        if items.is_empty() || fails(&group)? {
            return Ok(Some(group));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Also counts the tries.
    fn search_for(faults: &[Vec<u32>]) -> (Search<u32>, usize) {
        let mut tries = 0;
        let found = search(&Vec::from_iter(0..1024), |tried| {
            tries += 1;
            let is_present = |fault: &Vec<u32>| fault.iter().all(|item| tried.contains(item));
            Ok::<_, ()>(faults.iter().any(is_present))
        });
        (found.unwrap(), tries)
    }

    #[test]
    fn each_item_at_fault_costs_one_bisection() {
        let faults = vec![vec![0], vec![7, 300, 301], vec![512], vec![2, 1023]];
        let (found, tries) = search_for(&faults);
        assert_eq!(found, Search::Found(faults));
        assert!(tries <= 7 * 14, "{tries}");
    }

    #[test]
    fn it_gives_up_when_all_are_at_fault() {
        let each: Vec<_> = (0..1024).map(|item| vec![item]).collect();
        let first = each[..MOST_AT_FAULT].to_vec();
        assert_eq!(search_for(&each).0, Search::TooMany(first));
        assert_eq!(search_for(&[each.concat()]).0, Search::TooMany(Vec::new()));
    }
}
