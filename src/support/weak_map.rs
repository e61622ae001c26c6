//! A map that forgets the values which nobody holds.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use super::mutex::lock;

/// One value per key, which lives as long as someone holds it.
pub struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V> WeakMap<K, V> {
    pub fn get(&self, key: K, create: impl FnOnce() -> V) -> Arc<V> {
        let mut map = lock(&self.0);
        if let Some(value) = map.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        if map.len() == map.capacity() {
            map.retain(|_, value| value.strong_count() > 0);
        }
        let value = Arc::new(create());
        map.insert(key, Arc::downgrade(&value));
        value
    }

    pub fn find(&self, key: &K) -> Option<Arc<V>> {
        lock(&self.0).get(key)?.upgrade()
    }

    pub fn values(&self) -> Vec<Arc<V>> {
        lock(&self.0).values().filter_map(Weak::upgrade).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_while_it_is_held_and_forgotten_afterwards() {
        let map = WeakMap::default();
        let held = map.get(0, || "first");
        for key in 1..1000 {
            map.get(key, || "passing");
        }
        assert_eq!(*map.get(0, || "second"), "first");
        assert!(lock(&map.0).len() < 10);
        drop(held);
        assert_eq!(*map.get(0, || "second"), "second");
    }
}
