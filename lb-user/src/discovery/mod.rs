//! Keeps asking for the backends that the file does not give by address, each question in a task
//! of its own.

mod host_name;
mod redis_server;
mod sentinel;

use lb_core::{
    config::Question,
    discovery::{Answer, Answers},
};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tracing::{info, warn};

use crate::runtime::task::Task;

pub struct Discovery {
    running: FxHashMap<Question, Task>,
    answers: UnboundedSender<(Question, Answer)>,
}

impl Discovery {
    pub fn new() -> (Self, UnboundedReceiver<(Question, Answer)>) {
        let (answers, receiver) = mpsc::unbounded_channel();
        (Self { running: FxHashMap::default(), answers }, receiver)
    }

    /// Asks exactly these from now on. `last` is what a new one keeps if its lookups fail.
    pub fn ask(&mut self, wanted: FxHashSet<&Question>, last: &Answers) {
        self.running.retain(|question, _| wanted.contains(question));
        for question in wanted {
            self.running.entry(question.clone()).or_insert_with(|| {
                let to = self.answers.clone();
                let teller = Teller {
                    question: question.clone(),
                    last: last.get(question).cloned().unwrap_or_default(),
                    is_first: true,
                    to,
                };
                match question.clone() {
                    Question::Host(name) => Task::spawn(host_name::follow(name, teller)),
                    // Only the cluster knows better.
                    Question::Registered(_) => {
                        Task::spawn(async move { { teller }.tell(Answer::default()) })
                    }
                    Question::Sentinel(group, role) => {
                        Task::spawn(sentinel::follow(group, role, teller))
                    }
                }
            });
        }
    }

    pub fn questions(&self) -> impl Iterator<Item = &Question> {
        self.running.keys()
    }

    pub fn is_asking(&self, question: &Question) -> bool {
        self.running.contains_key(question)
    }
}

/// Passes on a question's first answer, and each that differs.
struct Teller {
    question: Question,
    last: Answer,
    is_first: bool,
    to: UnboundedSender<(Question, Answer)>,
}

impl Teller {
    fn tell(&mut self, answer: Answer) {
        match (&self.last.trouble, &answer.trouble) {
            (before, Some(trouble)) if before.as_ref() != Some(trouble) => {
                warn!("cannot find {}: {trouble}", self.question);
            }
            (Some(_), None) => info!("found {} again", self.question),
            _ => {}
        }
        if std::mem::take(&mut self.is_first) || answer != self.last {
            self.last = answer;
            // Without a receiver, the controller is exiting.
            let _ = self.to.send((self.question.clone(), self.last.clone()));
        }
    }
}
