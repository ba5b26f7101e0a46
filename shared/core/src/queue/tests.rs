use tokio::time::sleep;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const MAX_BUSY: usize = 4;
const PANICS: u32 = 666;
const CHANGE_NOTICE: u32 = 7;
const NEW_NODE: u32 = 0;

/// The numbers of the items that were merged into it.
#[derive(Clone)]
struct Items(Vec<u32>);

impl Item for Items {
    fn merge(self, newer: Self) -> Self {
        Self([self.0, newer.0].concat())
    }

    fn priority(&self) -> Priority {
        if self.0.contains(&NEW_NODE) { Priority::NewNode } else { Priority::Routine }
    }

    fn is_change_notice(&self) -> bool {
        self.0.iter().all(|number| *number == CHANGE_NOTICE)
    }
}

/// A pass takes a second, and behaves as the key says.
#[derive(Default)]
struct Recorder {
    started: Mutex<Vec<(String, Instant)>>,
}

impl Worker for Recorder {
    type Key = String;
    type Item = Items;
    type Output = Vec<u32>;

    async fn work(
        queue: &Queue,
        slot: &Slot<'_>,
        key: &String,
        item: Items,
    ) -> (Vec<u32>, Requeue<Items>) {
        queue.worker().started.lock().push((key.clone(), Instant::now()));
        if key.starts_with("hung") {
            let _parked = slot.park();
            sleep(60 * SECOND).await;
        }
        sleep(SECOND).await;
        assert!(item.0 != [PANICS], "the pass panics");
        let retry = key.contains("failing").then(|| item.clone());
        let requeue = Requeue { retry, cools_down: key.contains("writing") };
        (item.0, requeue)
    }
}

type Queue = WorkQueue<Recorder>;

fn queue() -> Queue {
    WorkQueue::new(Recorder::default(), MAX_BUSY)
}

fn add(queue: &Queue, key: &str, number: u32) -> Ticket<Vec<u32>> {
    queue.add(key.into(), Items(vec![number]))
}

/// Adds a key, and gives the time until its pass has ended.
async fn time_for(queue: &Queue, key: &str, number: u32) -> Duration {
    let added = Instant::now();
    assert!(add(queue, key, number).wait().await.is_some());
    added.elapsed()
}

fn starts(queue: &Queue, wanted: &str) -> Vec<Instant> {
    let started = queue.worker().started.lock();
    started.iter().filter(|(key, _)| key == wanted).map(|(_, time)| *time).collect()
}

#[tokio::test(start_paused = true)]
async fn items_added_during_a_pass_cause_one_more_after_it() {
    let queue = queue();
    let began = Instant::now();
    let first = add(&queue, "a", 1);
    sleep(SECOND / 2).await;
    let later = [2, 3, 4].map(|number| add(&queue, "a", number));
    assert_eq!(first.wait().await.clone().unwrap(), [1]);
    for ticket in later {
        assert_eq!(ticket.wait().await.clone().unwrap(), [2, 3, 4]);
    }
    sleep(SECOND).await;
    assert_eq!(starts(&queue, "a"), [began, began + SECOND]);
    assert!(queue.0.state.lock().entries.is_empty());
}

#[tokio::test(start_paused = true)]
async fn work_that_has_begun_finishes_first_and_then_a_new_node_goes_first() {
    let queue = queue();
    for number in 0..100 {
        add(&queue, &number.to_string(), 1);
    }
    sleep(SECOND / 2).await;
    assert_eq!(queue.worker().started.lock().len(), MAX_BUSY);
    assert_eq!(time_for(&queue, "99", NEW_NODE).await, SECOND * 3 / 2);
}

#[tokio::test(start_paused = true)]
async fn parked_passes_hold_up_nothing_and_leave_room_for_a_new_node() {
    let queue = queue();
    for number in 0..2 * MAX_RUNNING {
        add(&queue, &format!("hung {number}"), 1);
    }
    sleep(SECOND).await;
    assert_eq!(queue.worker().started.lock().len(), MAX_RUNNING / 2);
    assert_eq!(time_for(&queue, "a", NEW_NODE).await, SECOND);
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_and_a_new_item_ends_the_pause() {
    let queue = queue();
    add(&queue, "failing", 1);
    sleep(120 * SECOND).await;
    let starts = starts(&queue, "failing");
    let pauses = Vec::from_iter(starts.windows(2).map(|pair| pair[1] - pair[0]));
    assert!(pauses[0] < 2 * SECOND && pauses[pauses.len() - 1] > 8 * SECOND, "{pauses:?}");

    let added = Instant::now();
    assert_eq!(add(&queue, "failing", 2).wait().await.clone().unwrap(), [1, 2]);
    assert!(added.elapsed() <= 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn after_writes_a_change_notice_waits_ever_longer_and_other_items_do_not() {
    let queue = queue();
    let mut waits = Vec::new();
    for _ in 0..10 {
        waits.push(time_for(&queue, "writing", CHANGE_NOTICE).await - SECOND);
    }
    assert!(waits[0].is_zero() && waits[1] < SECOND && waits[9] > 20 * SECOND, "{waits:?}");
    assert_eq!(time_for(&queue, "writing", 1).await, SECOND);
    sleep(180 * SECOND).await;
    assert!(queue.0.state.lock().entries.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_new_nodes_starves_none_of_them() {
    let queue = queue();
    // Twice as many arrive as can be served. In the order of arrival, the last would wait for 100 s.
    let waits = (0..800).map(async |number| {
        sleep(SECOND * number / 8).await;
        (SECOND * number / 8, time_for(&queue, &number.to_string(), NEW_NODE).await)
    });
    for (fair_wait, wait) in futures::future::join_all(waits).await {
        assert!(wait <= fair_wait + 3 * SHUFFLE_WINDOW, "{wait:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_finishes_what_was_added_and_counts_the_retries_that_it_leaves() {
    let queue = queue();
    let began = Instant::now();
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
    assert_eq!(add(&queue, "a", PANICS).wait().await.clone(), None);
    assert_eq!(time_for(&queue, "a", 1).await, SECOND);
}
