//! Lines up two sequences of calls, of which either may have some that the other lacks.

use imara_diff::{Algorithm, Diff, InternedInput};

/// The stretches that differ: the start and the end in `mine`, then in `golden`.
///
/// Myers' search gives up on the shortest answer where that would take quadratic time.
pub fn gaps(mine: &[i64], golden: &[i64]) -> Vec<[u32; 4]> {
    let mut input = InternedInput::default();
    input.update_before(mine.iter().copied());
    input.update_after(golden.iter().copied());
    let diff = Diff::compute(Algorithm::Myers, &input);
    diff.hunks().map(|hunk| [hunk.before.start, hunk.before.end, hunk.after.start, hunk.after.end]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extra_call_and_a_changed_one_are_gaps() {
        assert_eq!(gaps(&[1, 9, 2, 3, 4], &[1, 2, 7, 4]), [[1, 2, 1, 1], [3, 4, 2, 3]]);
    }
}
