//! The events that wait for `notify`.

use std::collections::VecDeque;

use super::Event;

/// Each event waits with a `T` of the caller's.
pub struct Backlog<T> {
    waiting: VecDeque<(Event, T)>,
    room: usize,
}

impl<T> Backlog<T> {
    pub fn new(room: usize) -> Self {
        Self { waiting: VecDeque::new(), room }
    }

    /// Without room, the event is only counted. Returns whether that began a gap.
    pub fn push(&mut self, event: Event, with: T) -> bool {
        if self.waiting.len() < self.room {
            self.waiting.push_back((event, with));
            false
        } else if let Some((Event::Dropped { count }, _)) = self.waiting.back_mut() {
            *count += 1;
            false
        } else {
            self.waiting.push_back((Event::Dropped { count: 1 }, with));
            true
        }
    }

    pub fn pop(&mut self) -> Option<(Event, T)> {
        self.waiting.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn a_gap_is_counted_in_its_place() {
        let event = |number: u8| Event::Reload { file: number.to_string(), error: None };
        let mut backlog = Backlog::new(2);
        let gaps = [1, 2, 3, 4, 5].map(|number| backlog.push(event(number), ()));
        assert_eq!(gaps, [false, false, true, false, false]);
        assert_eq!([backlog.pop(), backlog.pop()], [1, 2].map(|number| Some((event(number), ()))));
        backlog.push(event(6), ());
        let rest: Vec<_> = iter::from_fn(|| backlog.pop()).map(|(event, ())| event).collect();
        assert_eq!(rest, [Event::Dropped { count: 3 }, event(6)]);
    }
}
