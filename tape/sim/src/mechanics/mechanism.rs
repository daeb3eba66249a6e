//! A drive's motors and buffer.
//!
//! Reading and writing are one model. *Slack* is how far the tape may run before it must stop: the
//! free part of the buffer when reading, the filled part when writing. The tape runs at its native
//! speed while slack is over half the buffer and at its slowest below that, which on average
//! matches any host between the two. With no slack it stops and backs up, and it starts again at
//! half. The host waits only when slack would exceed the buffer.

use std::time::Duration;

use entail_order::Media;
use serde::Serialize;

use super::Tape;

/// An LTO-9 drive reports 647 MB.
pub const BUFFER_BYTES: u64 = 650_000_000;
const HALF_BUFFER_BYTES: f64 = BUFFER_BYTES as f64 / 2.0;
/// HP's mean for LTO-6; none newer is published.
const BACKHITCH_S: f64 = 2.5;
/// Closing the data set, and the backhitch after it.
const FLUSH_S: f64 = 3.0;

/// What a drive has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    pub mounts: u64,
    /// Stops and restarts because the host fell behind. Flushes are counted apart.
    pub backhitches: u64,
    pub flushes: u64,
    /// Those that moved the tape at speed, rather than reading through a gap.
    pub locates: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub seconds: Seconds,
}

/// How long the host waited for each activity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Seconds {
    pub load: f64,
    pub locate: f64,
    pub read: f64,
    pub write: f64,
    pub flush: f64,
    pub rewind: f64,
    pub unload: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Mode {
    #[default]
    Idle,
    Reading,
    Writing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Motion {
    #[default]
    Parked,
    Running,
    /// It ran out of slack.
    Stalled,
}

/// What starts afresh with each cartridge.
#[derive(Clone, Copy, Debug, Default)]
struct Run {
    mode: Mode,
    motion: Motion,
    host_bytes: u64,
    head_bytes: f64,
    /// When the head is, or will be, there and free to move.
    head_time_s: f64,
    end_of_data_bytes: u64,
    /// Where the present stretch of streaming began.
    stretch_start_bytes: u64,
    reach_m: f64,
    moved_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Mechanism {
    tape: Tape,
    speedup: f64,
    run: Run,
    tally: Tally,
}

/// Books the time from `now` to `end_s`, and returns that end.
fn spend(account: &mut f64, now: Duration, end_s: f64) -> Duration {
    let seconds = (end_s - now.as_secs_f64()).max(0.0);
    *account += seconds;
    now + Duration::from_secs_f64(seconds)
}

impl Mechanism {
    /// An empty drive. `speedup` divides every time but that of streaming.
    pub fn new(speedup: f64) -> Self {
        let tape = Tape::new(Media::Lto9, Media::Lto9.capacity_bytes(), 0);
        Self { tape, speedup, run: Run::default(), tally: Tally::default() }
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// The tape that was loaded last.
    pub fn tape(&self) -> &Tape {
        &self.tape
    }

    pub fn load(&mut self, now: Duration, tape: Tape, end_of_data_bytes: u64) -> Duration {
        let ready_s = now.as_secs_f64() + tape.figures.load_s / self.speedup;
        self.tape = tape;
        self.run = Run { end_of_data_bytes, head_time_s: ready_s, ..Run::default() };
        self.tally.mounts += 1;
        spend(&mut self.tally.seconds.load, now, ready_s)
    }

    /// Rewinds and ejects.
    pub fn unload(&mut self, now: Duration) -> Duration {
        let now = self.rewind(now);
        // LTO-9 winds back slowly over the tape that it has used: IBM gives 55, 110 or 165 s on
        // average, by the amount moved, where a plain rewind takes 55.
        let extra_rewinds = match (self.tape.media(), self.run.moved_bytes) {
            (Media::Lto9, 50_000_000_000..) => 2.0,
            (Media::Lto9, 5_000_000_000..) => 1.0,
            _ => 0.0,
        };
        let seconds =
            extra_rewinds * self.tape.wind_s(self.run.reach_m) + self.tape.figures.unload_s;
        spend(&mut self.tally.seconds.unload, now, now.as_secs_f64() + seconds / self.speedup)
    }

    pub fn read(&mut self, now: Duration, length_bytes: u64) -> Duration {
        let now = self.begin_reading(now);
        self.run.end_of_data_bytes =
            self.run.end_of_data_bytes.max(self.run.host_bytes + length_bytes);
        let end_s = self.transfer(now.as_secs_f64(), length_bytes);
        self.tally.read_bytes += length_bytes;
        spend(&mut self.tally.seconds.read, now, end_s)
    }

    /// Ends when the record is in the buffer.
    pub fn write(&mut self, mut now: Duration, length_bytes: u64) -> Duration {
        if self.run.mode != Mode::Writing {
            // Reading ahead has carried the tape past the place.
            now = self.wind_to(now, self.run.host_bytes);
            self.run.mode = Mode::Writing;
        }
        let end_s = self.transfer(now.as_secs_f64(), length_bytes);
        self.run.end_of_data_bytes = self.run.host_bytes;
        self.tally.written_bytes += length_bytes;
        spend(&mut self.tally.seconds.write, now, end_s)
    }

    /// Ends when all that was written is on tape. Free if nothing was.
    pub fn flush(&mut self, now: Duration) -> Duration {
        if self.run.mode != Mode::Writing {
            return now;
        }
        self.advance(now.as_secs_f64());
        if self.slack_bytes() > 0.0 {
            self.start(now.as_secs_f64());
        }
        let drained_s =
            self.run.head_time_s.max(now.as_secs_f64()) + self.slack_bytes() / self.native();
        let drained = spend(&mut self.tally.seconds.write, now, drained_s);
        let end_s = drained_s + FLUSH_S / self.speedup;
        self.park(self.run.host_bytes, end_s);
        self.tally.flushes += 1;
        spend(&mut self.tally.seconds.flush, drained, end_s)
    }

    /// A short step forward is read through, and is free if the buffer already holds the target.
    pub fn locate(&mut self, now: Duration, target_bytes: u64) -> Duration {
        let now = self.flush(now);
        self.advance(now.as_secs_f64());
        let head_bytes = self.run.head_bytes as u64;
        let through_s = target_bytes.saturating_sub(head_bytes) as f64 / self.native();
        match target_bytes.checked_sub(self.run.host_bytes) {
            Some(0) => now,
            Some(gap_bytes) if through_s < self.locate_s(target_bytes) => {
                self.run.mode = Mode::Reading;
                self.run.end_of_data_bytes = self.run.end_of_data_bytes.max(target_bytes);
                let end_s = self.transfer(now.as_secs_f64(), gap_bytes);
                spend(&mut self.tally.seconds.locate, now, end_s)
            }
            _ => self.wind_to(now, target_bytes),
        }
    }

    pub fn rewind(&mut self, now: Duration) -> Duration {
        let now = self.flush(now);
        self.advance(now.as_secs_f64());
        let end_s =
            now.as_secs_f64() + self.tape.rewind_s(self.run.head_bytes as u64) / self.speedup;
        self.park(0, end_s);
        spend(&mut self.tally.seconds.rewind, now, end_s)
    }

    /// Where the data ends that would survive a loss of power at `now`.
    pub fn on_tape_bytes(&mut self, now: Duration) -> u64 {
        self.advance(now.as_secs_f64());
        match self.run.mode {
            Mode::Writing => self.run.head_bytes as u64,
            _ => self.run.end_of_data_bytes,
        }
    }

    /// For another partition, once the tape has been rewound.
    pub fn set_end_of_data(&mut self, end_bytes: u64) {
        self.run.end_of_data_bytes = end_bytes;
    }

    /// Drops what is buffered, as a failure does, and leaves the data ending at `end_bytes`.
    pub fn abandon(&mut self, now: Duration, end_bytes: u64) {
        self.park(end_bytes, now.as_secs_f64());
        self.run.end_of_data_bytes = end_bytes;
    }

    fn native(&self) -> f64 {
        self.tape.media().native_bytes_per_s() as f64
    }

    fn locate_s(&self, target_bytes: u64) -> f64 {
        let from = self.tape.spot(self.run.head_bytes as u64);
        self.tape.locate_s(from, self.tape.spot(target_bytes)) / self.speedup
    }

    fn begin_reading(&mut self, now: Duration) -> Duration {
        let now = self.flush(now);
        self.run.mode = Mode::Reading;
        now
    }

    fn wind_to(&mut self, now: Duration, target_bytes: u64) -> Duration {
        self.advance(now.as_secs_f64());
        let mut end_s = now.as_secs_f64();
        if self.run.head_bytes as u64 != target_bytes {
            end_s += self.locate_s(target_bytes);
            self.tally.locates += 1;
        }
        self.park(target_bytes, end_s);
        spend(&mut self.tally.seconds.locate, now, end_s)
    }

    fn park(&mut self, offset_bytes: u64, time_s: f64) {
        let run = &mut self.run;
        let reach_m = self.tape.reach_m(run.stretch_start_bytes, run.head_bytes as u64);
        run.reach_m = run.reach_m.max(reach_m);
        (run.mode, run.motion) = (Mode::Idle, Motion::Parked);
        (run.host_bytes, run.stretch_start_bytes) = (offset_bytes, offset_bytes);
        (run.head_bytes, run.head_time_s) = (offset_bytes as f64, time_s);
    }

    fn slack_bytes(&self) -> f64 {
        let ahead_bytes = if self.run.mode == Mode::Reading { BUFFER_BYTES } else { 0 };
        ((self.run.host_bytes + ahead_bytes) as f64 - self.run.head_bytes).max(0.0)
    }

    fn start(&mut self, now_s: f64) {
        self.tally.backhitches += u64::from(self.run.motion == Motion::Stalled);
        self.run.motion = Motion::Running;
        self.run.head_time_s = self.run.head_time_s.max(now_s);
    }

    /// Lets the tape run until `now_s`, while the host does nothing.
    fn advance(&mut self, now_s: f64) {
        let elapsed_s = now_s - self.run.head_time_s;
        if self.run.motion != Motion::Running || elapsed_s <= 0.0 {
            return;
        }
        let (slack_bytes, slowest) = (self.slack_bytes(), self.tape.figures.slowest_bytes_per_s);
        let fast_s = ((slack_bytes - HALF_BUFFER_BYTES).max(0.0) / self.native()).min(elapsed_s);
        let wanted_bytes = fast_s * self.native() + (elapsed_s - fast_s) * slowest;
        let run = &mut self.run;
        run.head_bytes += wanted_bytes.min(slack_bytes);
        run.head_time_s = now_s;
        if run.mode == Mode::Reading && run.head_bytes >= run.end_of_data_bytes as f64 {
            (run.head_bytes, run.motion) = (run.end_of_data_bytes as f64, Motion::Parked);
        } else if wanted_bytes > slack_bytes {
            run.motion = Motion::Stalled;
            run.head_time_s += BACKHITCH_S / self.speedup - (wanted_bytes - slack_bytes) / slowest;
        }
    }

    /// The host takes or gives some bytes. Returns when it has them, or is rid of them.
    fn transfer(&mut self, now_s: f64, length_bytes: u64) -> f64 {
        self.advance(now_s);
        let from_bytes = self.run.host_bytes;
        self.run.host_bytes += length_bytes;
        self.run.moved_bytes += length_bytes;
        if self.slack_bytes() >= HALF_BUFFER_BYTES {
            self.start(now_s);
        }
        self.run.head_time_s += self.tape.turns_s(from_bytes, self.run.host_bytes);
        let excess_bytes = self.slack_bytes() - BUFFER_BYTES as f64;
        if excess_bytes <= 0.0 {
            return now_s;
        }
        self.run.head_bytes += excess_bytes;
        self.run.head_time_s += excess_bytes / self.native();
        self.run.head_time_s
    }
}
