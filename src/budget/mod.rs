//! What each namespace may cost the process, in memory and in CPU time.
//!
//! Pages that the driver writes to a tmpfs count against its own memory limit, as its heap does. So whatever a tenant
//! can multiply is charged to that tenant before it is allocated.

mod costs;
mod heap;
mod tenant;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

pub use costs::*;
pub use heap::{return_freed_memory, tune_allocator};
pub use tenant::Tenant;
use tokio::sync::{Notify, Semaphore};

use crate::mutex::lock;
use crate::weak_map::WeakMap;

pub const USED_UP: &str = "the driver's memory budget on this node has no room for it; remove volumes there, or raise the chart value node.memoryBudget, or node.namespaceMemoryLimits if that caps this namespace";

/// Enough to mount a ConfigMap of 1 MiB, follow it and commit to it.
const GUARANTEE: u64 = 16 << 20;
/// What all namespaces together may have on its way from the API server.
const ALL_TRANSFERS: usize = 32 << 20;

/// An operator's limits by namespace. `*` stands for any other.
pub type NamespaceLimits = BTreeMap<String, u64>;

pub struct Budget {
    limit: u64,
    namespace_limits: NamespaceLimits,
    /// What a refusal says.
    used_up: &'static str,
    usage: Mutex<Usage>,
    tenants: WeakMap<String, Tenant>,
    transfers: Arc<Semaphore>,
    much_was_freed: Notify,
}

#[derive(Default)]
struct Usage {
    total: u64,
    by_namespace: BTreeMap<Arc<str>, u64>,
    /// Given back since the heap was last trimmed.
    freed: u64,
}

/// How far into the budget a request may go.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// Merely nice to keep, so it must not take the room that mounts need.
    Spare,
    Ordinary,
    /// What volumes need in order to deliver their edits and go. If they had used up that room, none could.
    Delivery,
}

impl Need {
    fn share_of(self, limit: u64) -> u64 {
        match self {
            Self::Spare => limit / 2,
            Self::Ordinary => limit,
            Self::Delivery => limit.saturating_add(limit / 4),
        }
    }
}

impl Usage {
    fn of(&self, namespace: &str) -> u64 {
        self.by_namespace.get(namespace).copied().unwrap_or(0)
    }

    /// One namespace may take the whole budget. So that the others can still work, there is room beyond it that the
    /// largest never gets. Half of that is kept for the smallest.
    fn admits(&self, limit: u64, Tenant { namespace, limit: own_limit, .. }: &Tenant, growth: u64, need: Need) -> bool {
        let (own, total) = (self.of(namespace).saturating_add(growth), self.total.saturating_add(growth));
        if own > need.share_of(limit.min(*own_limit)) {
            return false;
        }
        if total <= need.share_of(limit) || need == Need::Spare {
            return total <= need.share_of(limit);
        }
        let headroom = GUARANTEE.max(limit / 4);
        let is_the_largest = self.by_namespace.iter().all(|(other, used)| other == namespace || *used <= own);
        let beyond = match (own <= GUARANTEE, is_the_largest) {
            (true, _) => headroom,
            (false, false) => headroom / 2,
            (false, true) => return false,
        };
        total <= Need::Delivery.share_of(limit).saturating_add(beyond)
    }

    fn change(&mut self, namespace: &Arc<str>, from: u64, to: u64) {
        self.total = self.total - from + to;
        self.freed += from.saturating_sub(to);
        match self.of(namespace) - from + to {
            0 => self.by_namespace.remove(namespace),
            used => self.by_namespace.insert(namespace.clone(), used),
        };
    }
}

impl Budget {
    pub fn new(limit: u64, namespace_limits: NamespaceLimits) -> Arc<Self> {
        Self::with(limit, namespace_limits, USED_UP)
    }

    /// For the roles other than the driver.
    pub fn fixed() -> Arc<Self> {
        let used_up = "the 64 MiB for ConfigMaps that are in use at once are used up; use fewer, or try again";
        Self::with(64 << 20, NamespaceLimits::new(), used_up)
    }

    fn with(limit: u64, namespace_limits: NamespaceLimits, used_up: &'static str) -> Arc<Self> {
        let (usage, tenants, transfers) =
            (Mutex::default(), WeakMap::default(), Arc::new(Semaphore::new(ALL_TRANSFERS)));
        Arc::new(Self { limit, namespace_limits, used_up, usage, tenants, transfers, much_was_freed: Notify::new() })
    }

    /// What is used, and the limit.
    pub fn usage(&self) -> (u64, u64) {
        (lock(&self.usage).total, self.limit)
    }

    /// The same for one namespace.
    pub fn usage_of(&self, namespace: &str) -> (u64, u64) {
        (lock(&self.usage).of(namespace), self.limit_of(namespace))
    }

    fn limit_of(&self, namespace: &str) -> u64 {
        let own = self.namespace_limits.get(namespace).or(self.namespace_limits.get("*"));
        own.map_or(self.limit, |own| self.limit.min(*own))
    }

    pub fn tenant(self: &Arc<Self>, namespace: &str) -> Arc<Tenant> {
        self.tenants.get(namespace.into(), || Tenant::new(self.clone(), namespace))
    }
}

/// One holder's part of the budget, given back when dropped.
pub struct Charge {
    tenant: Arc<Tenant>,
    /// It is added to every amount that is asked for.
    fixed: u64,
    bytes: u64,
}

impl Charge {
    pub fn new(tenant: &Arc<Tenant>) -> Self {
        Self::with_fixed_part(tenant, 0)
    }

    /// The fixed part is charged with the first amount.
    pub fn with_fixed_part(tenant: &Arc<Tenant>, fixed: u64) -> Self {
        Self { tenant: tenant.clone(), fixed, bytes: 0 }
    }

    pub fn tenant(&self) -> &Arc<Tenant> {
        &self.tenant
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn used_up(&self) -> &'static str {
        self.tenant.budget.used_up
    }

    /// Grows to `bytes` if the budget has room. It never shrinks.
    pub fn try_grow(&mut self, bytes: u64) -> bool {
        self.try_grow_for(bytes, Need::Ordinary)
    }

    /// For what volumes need in order to deliver their edits.
    pub fn try_grow_into_reserve(&mut self, bytes: u64) -> bool {
        self.try_grow_for(bytes, Need::Delivery)
    }

    /// For what is merely nice to keep.
    pub fn try_grow_with_spare(&mut self, bytes: u64) -> bool {
        self.try_grow_for(bytes, Need::Spare)
    }

    fn try_grow_for(&mut self, bytes: u64, need: Need) -> bool {
        let (bytes, budget) = (bytes.saturating_add(self.fixed), &self.tenant.budget);
        if bytes <= self.bytes {
            return true;
        }
        let mut usage = lock(&budget.usage);
        let is_granted = usage.admits(budget.limit, &self.tenant, bytes - self.bytes, need);
        if is_granted {
            usage.change(&self.tenant.namespace, self.bytes, bytes);
            self.bytes = bytes;
        }
        is_granted
    }

    /// For memory that is in use already, whether or not it fits.
    pub fn set(&mut self, bytes: u64) {
        let bytes = bytes + self.fixed;
        if bytes != self.bytes {
            let mut usage = lock(&self.tenant.budget.usage);
            usage.change(&self.tenant.namespace, self.bytes, bytes);
            if usage.freed >= heap::WORTH_A_TRIM_AT_ONCE {
                self.tenant.budget.much_was_freed.notify_one();
            }
            self.bytes = bytes;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.fixed = 0;
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::content::testing::seeded;

    const MIB: u64 = 1 << 20;

    #[test]
    fn room_is_refused_past_the_limit_and_returns_with_its_holder() {
        let tenant = Budget::new(100, NamespaceLimits::new()).tenant("n");
        let (mut first, mut second) = (Charge::new(&tenant), Charge::with_fixed_part(&tenant, 10));
        assert!(first.try_grow(60) && !second.try_grow(31) && !second.try_grow_with_spare(1) && second.try_grow(30));
        first.set(500);
        assert!(second.try_grow(30), "what a volume has, it keeps");
        drop(first);
        assert!(second.try_grow(90));
    }

    #[test]
    fn a_namespace_has_its_own_limit_or_else_the_common_one() {
        let budget = Budget::new(100, [("*".into(), 10), ("big".into(), 50)].into());
        let grows = |namespace, bytes| Charge::new(&budget.tenant(namespace)).try_grow(bytes);
        assert_eq!([grows("big", 50), grows("big", 51), grows("n", 10), grows("n", 11)], [true, false, true, false]);
    }

    proptest! {
            #![proptest_config(seeded(256))]
            #[test]
            fn whatever_one_namespace_asks_for_another_has_room_and_the_total_is_bounded(
                others in prop::collection::vec(0..60 * MIB, 0..4),
                greedy in prop::collection::vec((0..40 * MIB, any::<bool>()), 0..60),
                crowd in prop::collection::vec(0..20 * MIB, 0..60),
            ) {
                let (budget, mut charges) = (Budget::new(256 * MIB, NamespaceLimits::new()), Vec::new());
                let mut ask = |namespace: &str, bytes, into_reserve| {
                    let charge: &mut Charge = charges.push_mut(Charge::new(&budget.tenant(namespace)));
                    if into_reserve { charge.try_grow_into_reserve(bytes) } else { charge.try_grow(bytes) }
                };
                for (n, bytes) in others.into_iter().enumerate() {
                    let other = format!("other-{n}");
    prop_assert!(ask(&other, bytes, false));
                }
                greedy.into_iter().for_each(|(bytes, into_reserve)| _ = ask("greedy", bytes, into_reserve));
                prop_assert!(ask("neighbour", 16 * MIB, false));
                crowd.into_iter().enumerate().for_each(|(n, bytes)| _ = ask(&n.to_string(), bytes, true));
                prop_assert!(budget.usage().0 <= 384 * MIB);
                drop(charges);
                prop_assert_eq!(budget.usage().0, 0);
            }
        }
}
