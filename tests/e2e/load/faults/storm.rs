//! Nodes join in waves, and something goes wrong while each is worked on.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::json;
use talos_sim::Fault;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::fleet::name;
use super::proxy::Mode;
use super::rig::Rig;
use super::tally::Trouble;
use super::triggers::{Triggers, closed_tracker};

/// Far more than it takes for every kind of fault to happen.
const MAX_WAVES: usize = 200;

pub struct Storm<'a> {
    rig: &'a mut Rig,
    size: usize,
    triggers: Triggers,
    /// The Nodes whose events are kept back until after the next wave's.
    overtaken: Vec<usize>,
    /// The Nodes whose machines have a fault.
    sick: Vec<usize>,
    rivals: TaskTracker,
}

impl<'a> Storm<'a> {
    pub async fn new(rig: &'a mut Rig, size: usize) -> Result<Self> {
        rig.register_preempted().await?;
        let triggers = Triggers::start(rig).await?;
        let (overtaken, sick) = Default::default();
        Ok(Self { rig, size, triggers, overtaken, sick, rivals: closed_tracker() })
    }

    /// Goes on until all Nodes have joined, every kind of fault has happened, and most Nodes have
    /// been released in spite of it. Gives the processes, frozen.
    pub async fn blow(mut self) -> Result<Triggers> {
        self.rig.proxy.set(Mode::Faulty);
        for wave in 0.. {
            let missing = self.rig.tally.missing();
            if self.rig.present.len() == self.size {
                let waiting = self.rig.unreleased().await?;
                if waiting.len() >= self.size / 2 {
                    // A slow machine has got little done between the faults, and needs more time.
                    self.deliver(&waiting[..self.size / 3])?;
                    self.triggers.answered().await;
                } else if missing.is_empty() {
                    println!("after {wave} waves: {:?}", self.rig.tally.counts());
                    break;
                }
            }
            ensure!(wave < MAX_WAVES, "too few Nodes were released, or never seen: {missing:?}");
            self.wave(wave).await?;
        }
        self.rig.proxy.set(Mode::Honest);
        // Also ends the connections that were silenced.
        self.rig.talos.restart().await;
        self.rivals.wait().await;
        self.triggers.answered().await;
        self.triggers.freeze()?;
        // With the token revoked, a request that the proxy has not read yet goes no further.
        self.rig.product.home.write("kubeconfig", self.rig.rotate_token().await?)?;
        self.rig.proxy.drain().await;
        Ok(self.triggers)
    }

    async fn wave(&mut self, wave: usize) -> Result<()> {
        // The relay runs in three waves of seven, so in time it meets every mishap.
        match wave % 7 {
            4 => self.triggers.start_relay(self.rig)?,
            0..4 => self.triggers.kill_relay(self.rig),
            _ => {}
        }
        let (joined, width) = (self.rig.present.len(), self.size.div_ceil(12).max(5));
        let mut numbers = Vec::from_iter(joined..self.size.min(joined + width));
        for &number in &numbers {
            self.rig.register(number).await?;
        }
        // Old Nodes too, so that their ranges come free, and so that there is always work.
        for _ in 0..if numbers.is_empty() { 3 } else { width.isqrt() / 2 } {
            let number = self.rig.rng.usize(..self.rig.present.len());
            self.replace(number).await?;
            numbers.push(number);
        }
        numbers.iter().for_each(|&number| self.maybe_sicken(number));
        self.announce(&numbers)?;
        if wave.is_multiple_of(3) {
            self.triggers.deliver_preempted(self.rig)?;
        }
        numbers.iter().for_each(|&number| self.provoke_rival(number));

        self.pause(200).await;
        self.rig.rng.shuffle(&mut numbers);
        numbers.truncate(width.isqrt() / 2);
        for &number in &numbers {
            self.replace(number).await?;
        }
        self.deliver(&numbers)?;
        self.pause(200).await;
        self.mishap(wave).await?;
        self.heal();
        // Long enough for most of the work, and too short for what hangs.
        _ = timeout(Duration::from_millis(600 + 100 * width as u64), self.triggers.answered())
            .await;
        Ok(())
    }

    async fn mishap(&mut self, wave: usize) -> Result<()> {
        let trouble = match wave % 10 {
            1 => {
                self.rig.talos.restart().await;
                Trouble::TalosRestarted
            }
            3 => {
                let kubeconfig = self.rig.rotate_token().await?;
                self.deliver(&[0])?;
                self.pause(500).await;
                return self.rig.product.home.write("kubeconfig", kubeconfig).map(drop);
            }
            5 => {
                self.rig.wire.silence();
                Trouble::TalosSilenced
            }
            7 => {
                self.rig.cluster.restart_apiserver().await?;
                // What a schedule would do about the events that have been given up.
                self.triggers.post(self.rig, "/reconcile", &json!({"all": true}));
                Trouble::ApiserverRestarted
            }
            9 => {
                self.rig.talos.rotate_ca();
                self.pause(500).await;
                self.rig.issue_talosconfig()?;
                Trouble::TalosAuthorityRotated
            }
            4 | 8 => return self.triggers.kill_lambda(self.rig).await,
            _ => return self.triggers.kill_a_copy(self.rig).await,
        };
        self.rig.tally.count(trouble);
        Ok(())
    }

    async fn replace(&mut self, number: usize) -> Result<()> {
        self.rig.tally.count(Trouble::NodeReplaced);
        self.rig.replace(number).await
    }

    fn maybe_sicken(&mut self, number: usize) {
        let Rig { talos, present, rng, tally, .. } = &mut *self.rig;
        let host = &present[&number];
        let (trouble, fault) = match rng.u8(..12) {
            0 => (Trouble::MachineDown, Fault::Down),
            1 => (Trouble::MachineHung, Fault::Hung),
            2 | 3 => (Trouble::MachineSlow, Fault::Slow(Duration::from_millis(rng.u64(..600)))),
            4 => {
                talos.add(&host.ip, host.booting());
                (Trouble::MetadataLate, Fault::None)
            }
            _ => return,
        };
        talos.set(&host.ip, fault);
        tally.count(trouble);
        self.sick.push(number);
    }

    fn heal(&mut self) {
        for host in self.sick.drain(..).map(|number| &self.rig.present[&number]) {
            self.rig.talos.add(&host.ip, host.booted());
        }
    }

    /// Sends the events for these registrations, as a poor trigger would.
    fn announce(&mut self, numbers: &[usize]) -> Result<()> {
        let (mut once, mut again, mut late) = (Vec::new(), Vec::new(), Vec::new());
        for &number in numbers {
            let trouble = match self.rig.rng.u8(..10) {
                0 => Some(Trouble::EventLost),
                1 => {
                    late.push(number);
                    Some(Trouble::EventReordered)
                }
                2..6 => {
                    once.push(number);
                    again.push(number);
                    Some(Trouble::EventDoubled)
                }
                _ => {
                    once.push(number);
                    None
                }
            };
            trouble.inspect(|trouble| self.rig.tally.count(*trouble));
        }
        again.append(&mut self.overtaken);
        self.overtaken = late;
        self.deliver(&once)?;
        self.deliver(&again)
    }

    fn deliver(&mut self, numbers: &[usize]) -> Result<()> {
        self.triggers.deliver(self.rig, numbers)
    }

    /// Has the rival write to a Node while the product does.
    fn provoke_rival(&mut self, number: usize) {
        let (rival, tally) = (self.rig.rival.clone(), self.rig.tally.clone());
        let mut rng = self.rig.rng.fork();
        self.rivals.spawn(async move {
            for _ in 0..4 {
                pause(&mut rng, 300).await;
                if rival.strike(&name(number), &mut rng).await.is_ok() {
                    tally.count(Trouble::RivalWrote);
                }
            }
        });
    }

    async fn pause(&mut self, most_ms: u64) {
        pause(&mut self.rig.rng, most_ms).await;
    }
}

async fn pause(rng: &mut Rng, most_ms: u64) {
    sleep(Duration::from_millis(rng.u64(..most_ms))).await;
}
