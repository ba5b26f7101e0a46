use tokio::time::sleep;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// The numbers of the items that were merged into it.
#[derive(Clone)]
struct Items(Vec<u32>);

impl Merge for Items {
    fn merge(self, newer: Self) -> Self {
        Self([self.0, newer.0].concat())
    }
}

/// A pass takes a second, and ends as the key's first word says.
#[derive(Default)]
struct Recorder {
    started: Mutex<Vec<(String, Instant)>>,
}

impl Worker for Recorder {
    type Key = String;
    type Item = Items;
    type Output = Vec<u32>;

    const MAX_ACTIVE: usize = 4;

    async fn work(&self, _: &Queue, key: &String, item: Items) -> (Vec<u32>, Requeue<Items>) {
        self.started.lock().push((key.clone(), Instant::now()));
        sleep(SECOND).await;
        assert!(item.0 != [666], "the pass panics");
        let requeue = match key.split(' ').next() {
            Some("failing") => Requeue::Retry(item.clone()),
            Some("stuck") => Requeue::BackOff,
            _ => Requeue::No,
        };
        (item.0, requeue)
    }
}

type Queue = WorkQueue<Recorder>;

fn queue() -> Queue {
    WorkQueue::new(Recorder::default())
}

fn add(queue: &Queue, key: &str, number: u32) -> Ticket<Vec<u32>> {
    queue.add(key.into(), Items(vec![number]))
}

fn starts(queue: &Queue, key: &str) -> Vec<Instant> {
    let started = queue.worker().started.lock();
    started.iter().filter(|(it, _)| it == key).map(|(_, at)| *at).collect()
}

#[tokio::test(start_paused = true)]
async fn items_added_during_a_pass_cause_one_more_after_it() {
    let (queue, began) = (queue(), Instant::now());
    let first = add(&queue, "a", 1);
    sleep(SECOND / 2).await;
    let later = [2, 3, 4].map(|number| add(&queue, "a", number));
    assert_eq!(first.output().await.unwrap(), [1]);
    for ticket in later {
        assert_eq!(ticket.output().await.unwrap(), [2, 3, 4]);
    }
    sleep(SECOND).await;
    assert_eq!(starts(&queue, "a"), [began, began + SECOND]);
    assert!(queue.0.state.lock().entries.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_caller_waits_only_for_its_own_key() {
    let (queue, began) = (queue(), Instant::now());
    add(&queue, "failing", 1);
    add(&queue, "a", 1).output().await.unwrap();
    assert_eq!(began.elapsed(), SECOND);
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_and_a_new_item_ends_the_pause() {
    let queue = queue();
    add(&queue, "failing", 1);
    sleep(120 * SECOND).await;
    let pauses = Vec::from_iter(starts(&queue, "failing").windows(2).map(|it| it[1] - it[0]));
    assert!(pauses[0] < 2 * SECOND && pauses[pauses.len() - 1] > 8 * SECOND, "{pauses:?}");

    let added = Instant::now();
    assert_eq!(add(&queue, "failing", 2).output().await.unwrap(), [1, 2]);
    assert!(added.elapsed() <= 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn failing_keys_leave_room_for_a_new_one() {
    let queue = queue();
    let failing = Vec::from_iter((0..100).map(|n| add(&queue, &format!("failing {n}"), 1)));
    futures::future::join_all(failing.into_iter().map(Ticket::output)).await;
    sleep(2 * SECOND).await;
    let added = Instant::now();
    add(&queue, "a", 1).output().await.unwrap();
    assert_eq!(added.elapsed(), SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_backs_off_is_not_retried_and_is_due_only_later() {
    let (queue, key) = (queue(), "stuck".to_owned());
    assert!(queue.is_due(&key));
    let ticket = add(&queue, &key, 1);
    assert!(!queue.is_due(&key));
    ticket.output().await.unwrap();
    assert!(!queue.is_due(&key));
    sleep(16 * SECOND).await;
    assert!(queue.is_due(&key));
    sleep(300 * SECOND).await;
    assert_eq!((starts(&queue, &key).len(), queue.0.state.lock().entries.len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_key_gets_no_further_pass() {
    let (queue, key) = (queue(), "failing".to_owned());
    add(&queue, &key, 1);
    sleep(SECOND / 2).await;
    let second = add(&queue, &key, 2);
    queue.forget(&key);
    assert_eq!(second.output().await, None);
    sleep(60 * SECOND).await;
    assert_eq!(starts(&queue, &key).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_drain_finishes_what_was_added_and_counts_the_retries_that_it_drops() {
    let (queue, began) = (queue(), Instant::now());
    for key in ["failing", "a", "b", "c", "d"] {
        add(&queue, key, 1);
    }
    assert_eq!(queue.drain(60 * SECOND).await, 1);
    assert_eq!(began.elapsed(), 2 * SECOND);
    sleep(60 * SECOND).await;
    assert_eq!(queue.worker().started.lock().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_pass_that_panics_does_not_block_its_key() {
    let queue = queue();
    assert_eq!(add(&queue, "a", 666).output().await, None);
    tokio::task::yield_now().await;
    assert_eq!(add(&queue, "a", 1).output().await.unwrap(), [1]);
}
