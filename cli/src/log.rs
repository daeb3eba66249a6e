//! `entail log`.

use anyhow::Result;
use entail_codec::entry::Escaped;
use entail_remote::admin::{LogCheck, LogEntry, ReadLog, VerifyLog};

use crate::{
    context::{Context, complete_if},
    print,
};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(flatten)]
    read: ReadLog,
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(clap::Subcommand)]
enum Verb {
    Verify(VerifyLog),
}

pub fn run(context: &Context, Args { mut read, verb }: Args) -> Result<()> {
    if let Some(Verb::Verify(verb)) = verb {
        let check @ LogCheck { entries, head, problem } = &context.ask(&verb)?;
        context.emit(check, || match problem {
            Some(problem) => format!("BROKEN: {problem}."),
            None => format!(
                "The chain holds, up to entry {entries}. Keep its head elsewhere, for a later --anchor:\n{head}"
            ),
        })?;
        return complete_if(problem.is_none());
    }
    let mut entries = Vec::new();
    while let page = context.ask(&read)?.0
        && let Some(last) = page.last()
    {
        read.after = last.number;
        entries.extend(page);
    }
    let row = |entry: &LogEntry| {
        let [actor, action, detail] = [&entry.actor, &entry.action, &entry.detail]
            .map(|text| Escaped(text.as_bytes()).to_string());
        [entry.number.to_string(), print::time(entry.time), actor, action, detail]
    };
    context.emit(&entries, || {
        print::table(["ENTRY", "TIME", "WHO", "ACTION", "DETAIL"], entries.iter().map(row))
    })
}
