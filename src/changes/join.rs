//! Changes and lookups through a join. Every join here keeps its left side, or both, or neither.

use datafusion::common::NullEquality;
use datafusion::logical_expr::{Aggregate, Expr, Join, JoinType, LogicalPlan, ident};
use itertools::Itertools;

use super::keys::KeyValues;
use super::lookup::{Ask, Found, applied};
use super::plans::{columns, filtered, numbered, place_name};
use super::rows::{Era, Part, Rows, then};
use super::rules::Change;
use super::tree::Node;
use super::{Outcome, Propagation};
use crate::Error;
use crate::engine::optimizer::joins::estimate;

const LEFT: usize = 0;
const RIGHT: usize = 1;
/// A side whose rows each give more than this many is worth an exact change, which may well be far smaller than its keys.
const FAN_OUT: f64 = 8.0;

/// A join, and the equalities that hold between the rows that it pairs.
struct Sides<'n> {
    node: &'n Node,
    kind: JoinType,
    on: Vec<[Expr; 2]>,
    /// How many of those a NULL fails.
    strict: usize,
}

impl<'n> Sides<'n> {
    fn of(node: &'n Node) -> crate::Result<Self> {
        let join = |plan: &'n LogicalPlan| if let LogicalPlan::Join(join) = plan { Some(join) } else { None };
        let Join { on, join_type, null_equality, null_aware, .. } =
            join(&node.plan).ok_or_else(|| Error::internal("a join is none"))?;
        // In `not in`, a NULL on the right bears on every row.
        let holds = |pair: &&(Expr, Expr)| {
            !null_aware && node.earlier.iter().filter_map(join).all(|then| then.on.contains(pair))
        };
        let on = on.iter().filter(holds).map(|(left, right)| [left.clone(), right.clone()]).collect_vec();
        let strict = if *null_equality == NullEquality::NullEqualsNothing { on.len() } else { 0 };
        Ok(Self { node, kind: *join_type, on, strict })
    }

    /// Each key over one side, with the same over another.
    fn keys(&self, from: usize, to: usize) -> Vec<(Expr, Expr)> {
        self.on.iter().map(|pair| (pair[from].clone(), pair[to].clone())).collect()
    }

    /// Whether all that counts of the right side is which keys it has.
    fn asks_only_for_a_match(&self) -> bool {
        let has_only_keys =
            matches!(&self.node.plan, LogicalPlan::Join(join) if join.filter.is_none()) && !self.on.is_empty();
        has_only_keys && matches!(self.kind, JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark)
    }

    fn fans_out(&self, side: usize) -> bool {
        let input = &self.node.inputs[side];
        input.is_stable() && estimate(&self.node.plan).rows > FAN_OUT * estimate(&input.plan).rows.max(1.0)
    }

    /// A side's touched keys over the left side, if they are keys of the join.
    fn aligned(&self, side: usize, keys: &KeyValues) -> crate::Result<Option<KeyValues>> {
        let own = keys.moved(|_, part| Some(self.on.iter().find(|pair| pair[side] == *part)?[LEFT].clone()))?;
        let will_do = own.has_all_parts_of(keys) || !self.node.inputs[side].is_stable();
        Ok((will_do && !own.is_everything() && !self.fans_out(side)).then_some(own))
    }

    fn joined(&self, left: &Option<Part>, right: &Option<Part>) -> crate::Result<Option<Part>> {
        applied(self.node, Era::New, &[left.clone(), right.clone()])
    }
}

impl Propagation<'_> {
    pub(super) async fn join_change(&mut self, node: &Node) -> Outcome<Change> {
        let (sides, mut changes) = (Sides::of(node)?, Vec::new());
        for input in &node.inputs {
            changes.push(match self.change(input).await? {
                Change::Exact(rows) => Change::Exact(self.net(rows).await?),
                touched => touched,
            });
        }
        if let Some(keys) = self.join_keys(&sides, &changes).await? {
            return Ok(Change::Touched(keys));
        }
        let left = self.exact(&node.inputs[LEFT], changes.remove(0)).await?;
        let right = self.exact(&node.inputs[RIGHT], changes.remove(0)).await?;
        let rows = match sides.kind {
            JoinType::Full => self.full_join_change(&sides, [left, right]).await?,
            _ => self.exact_join_change(&sides, left, right).await?,
        };
        // A row that left may have been paired with one that came.
        Ok(Change::Exact(self.net(rows).await?))
    }

    /// Keys of the join's rows that cover both sides' changes, if a side's touched keys can stay keys.
    async fn join_keys(&mut self, sides: &Sides<'_>, changes: &[Change]) -> Outcome<Option<KeyValues>> {
        let aligned = |side: usize| match &changes[side] {
            Change::Touched(keys) => sides.aligned(side, keys),
            Change::Exact(_) => Ok(None),
        };
        let (touched, other) = match (&changes[LEFT], &changes[RIGHT], aligned(LEFT)?, aligned(RIGHT)?) {
            _ if sides.kind == JoinType::Full => return Ok(None),
            (Change::Touched(keys), right, ..) if right.is_nothing() => {
                return Ok(Some(keys.clone()).filter(|_| !sides.fans_out(LEFT)));
            }
            (left, Change::Touched(keys), _, None) if left.is_nothing() && sides.kind == JoinType::Inner => {
                return Ok(Some(keys.clone()).filter(|_| !sides.fans_out(RIGHT)));
            }
            (.., Some(left), Some(right)) => {
                let both = left.or(&right)?;
                let is_whole = both.has_all_parts_of(&left) && both.has_all_parts_of(&right);
                return Ok((is_whole || (!both.is_everything() && !sides.node.is_stable())).then_some(both));
            }
            (_, Change::Exact(rows), Some(keys), _) => (keys, (RIGHT, rows)),
            (Change::Exact(rows), _, _, Some(keys)) => (keys, (LEFT, rows)),
            _ => return Ok(None),
        };
        let (side, rows) = other;
        let parts = sides.keys(side, LEFT).into_iter().filter(|(_, left)| touched.parts.contains(left)).collect_vec();
        Ok(Some(match self.keys(&rows.parts(), &parts, 0).await? {
            Some(more) => touched.or(&more)?,
            None => touched,
        }))
    }

    /// The left side's change against the new right side, and then the right side's against the old left side.
    async fn exact_join_change(&mut self, sides: &Sides<'_>, mut left: Rows, right: Rows) -> Outcome<Rows> {
        let (like, inputs) = (sides.node.plan.schema(), &sides.node.inputs);
        let right = self.hold_all(right).await?;
        let met = match sides.asks_only_for_a_match() {
            true => self.newly_matched(sides, &right).await?,
            false => self.matching(sides, RIGHT, &right.parts(), Ask::OLD).await?.kept,
        };
        let is_inner = sides.kind == JoinType::Inner;
        let met = if is_inner && right.old.is_none() { met } else { self.hold(met).await? };
        // Many new rows stream past the whole of a smaller side.
        let streams = left.old.is_none() && left.new.as_ref().is_some_and(|new| new.unpaid >= inputs[RIGHT].rows);
        let ask = if is_inner || met.is_none() { Ask::NEW } else { Ask::BOTH };
        let mut others = if streams {
            self.lookup(&inputs[RIGHT], &KeyValues::default(), ask).await?
        } else {
            left = self.hold_all(left).await?;
            self.matching(sides, LEFT, &[&left.old, &left.new, if is_inner { &None } else { &met }], ask).await?
        };
        if left.old.is_some() || ask.era.is_none() {
            others = self.hold_all(others).await?;
        }
        let [then, now] = [Era::Old, Era::New].map(|era| others.in_era(era, inputs[RIGHT].plan.schema()));
        let (then, now) = (then?, now?);
        // Whether a left row has any match can change, so for those that a change meets, the join is made afresh.
        let (lost, gained) = if is_inner { (&right.old, &right.new) } else { (&then, &now) };
        let old = Part::all(&[sides.joined(&left.old, &now)?, sides.joined(&met, lost)?], like)?;
        Ok(Rows::change(old, Part::all(&[sides.joined(&left.new, &now)?, sides.joined(&met, gained)?], like)?))
    }

    /// The old left rows whose key has gained its first match or lost its last.
    async fn newly_matched(&mut self, sides: &Sides<'_>, right: &Rows) -> Outcome<Option<Part>> {
        let Some(keys) = self.keys(&right.parts(), &sides.keys(RIGHT, RIGHT), sides.strict).await? else {
            return Ok(None);
        };
        let input = &sides.node.inputs[RIGHT];
        let rows = self.lookup(input, &keys, Ask::BOTH).await?;
        let rows = self.hold_all(rows).await?;
        let [old, new] = [Era::Old, Era::New].map(|era| {
            then(&rows.in_era(era, input.plan.schema())?, |rows| {
                let keys = numbered(rows, sides.on.iter().map(|pair| pair[RIGHT].clone()))?;
                let columns = columns(&keys);
                Ok(LogicalPlan::Aggregate(Aggregate::try_new(keys.into(), columns, Vec::new())?))
            })
        });
        let flipped = self.net(Rows::change(old?, new?)).await?;
        let parts = sides.on.iter().enumerate().map(|(at, pair)| (ident(place_name(at)), pair[LEFT].clone()));
        match self.keys(&flipped.parts(), &parts.collect_vec(), 0).await? {
            Some(keys) => Ok(self.lookup(&sides.node.inputs[LEFT], &keys, Ask::OLD).await?.kept),
            None => Ok(None),
        }
    }

    /// Both sides' rows with the changed keys are joined as they were and as they are.
    async fn full_join_change(&mut self, sides: &Sides<'_>, changes: [Rows; 2]) -> Outcome<Rows> {
        let mut all: Option<KeyValues> = None;
        for (side, rows) in changes.iter().enumerate() {
            if let Some(keys) = self.keys(&rows.parts(), &sides.keys(side, LEFT), 0).await? {
                all = Some(all.map_or(Ok(keys.clone()), |all| all.or(&keys))?);
            }
        }
        let Some(mut left) = all else { return Ok(Rows::default()) };
        let right_of =
            |part: &Expr| Some(sides.on.iter().filter(|pair| pair[LEFT] == *part).exactly_one().ok()?[RIGHT].clone());
        left = left.moved(|_, part| right_of(part).map(|_| part.clone()))?;
        let mut inputs = Vec::new();
        for (input, keys) in sides.node.inputs.iter().zip([left.clone(), left.moved(|_, part| right_of(part))?]) {
            inputs.push(self.lookup(input, &keys, Ask::BOTH).await?);
        }
        Ok(Rows { kept: None, ..self.combine(sides.node, inputs, Ask::BOTH).await? })
    }

    /// The other side's rows that have the keys of these rows of one side.
    async fn matching(&mut self, sides: &Sides<'_>, side: usize, rows: &[&Option<Part>], ask: Ask) -> Outcome<Rows> {
        match self.keys(rows, &sides.keys(side, 1 - side), sides.strict).await? {
            Some(keys) => self.lookup(&sides.node.inputs[1 - side], &keys, ask).await,
            None => Ok(Rows::default()),
        }
    }

    /// Looks the keys up on one side, and those rows' join keys on the other.
    pub(super) async fn find_joined(&mut self, node: &Node, keys: &KeyValues, ask: Ask) -> Outcome<Found> {
        let sides = Sides::of(node)?;
        let own = |side: usize| {
            let is_padded = sides.kind == JoinType::Full || (side == RIGHT && sides.kind != JoinType::Inner);
            keys.moved(|at, part| {
                let is_own = part.column_refs().iter().all(|column| node.inputs[side].plan.schema().has_column(column));
                // A row that the join pads with NULLs comes from no row of this side.
                let rules_out_padding = part.try_as_col().is_some() && keys.values()[at].logical_null_count() == 0;
                (is_own && (!is_padded || rules_out_padding)).then(|| part.clone())
            })
        };
        let (left, right) = (own(LEFT)?, own(RIGHT)?);
        let (side, own) = if right.count() > left.count() { (RIGHT, right) } else { (LEFT, left) };
        let is_whole = own.has_all_parts_of(keys);
        let first = self.lookup(&node.inputs[side], &own, ask.below(is_whole)).await?;
        let mut inputs = if own.is_everything() && sides.kind == JoinType::Full {
            vec![first, self.lookup(&node.inputs[RIGHT], &own, ask.below(is_whole)).await?]
        } else {
            let first = self.hold_all(first).await?;
            let is_by_key = is_whole && own.parts.iter().all(|part| sides.on.iter().any(|pair| pair[side] == *part));
            let other = self.matching(&sides, side, &first.parts(), ask.below(is_by_key)).await?;
            vec![first, other]
        };
        inputs.rotate_left(side);
        // The other side's rows that find no match here may have one elsewhere. They are padded, and so have none of the keys.
        let pads_falsely =
            !own.is_everything() && (sides.kind == JoinType::Full || (side == RIGHT && sides.kind != JoinType::Inner));
        let mut rows = self.combine(node, inputs, ask).await?;
        if pads_falsely {
            rows = rows.map(|rows| filtered(rows, own.test()))?;
        }
        Ok(Found { rows, is_exact: is_whole })
    }
}
