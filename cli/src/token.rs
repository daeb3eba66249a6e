//! `entail token`.

use anyhow::Result;
use entail_remote::admin::{CreateToken, Issued, ListTokens, RevokeToken, Token, TokenList};
use itertools::Itertools;

use crate::{context::Context, print};

#[derive(clap::Subcommand)]
pub enum Verb {
    Create(CreateToken),
    List(ListTokens),
    Revoke(RevokeToken),
}

/// Asks for a token or an invitation, and prints it.
pub fn issue(context: &Context, verb: &impl entail_api::verbs::Verb<Reply = Issued>) -> Result<()> {
    if !context.is_remote() {
        context.home()?.provide_credentials()?;
    }
    let issued = &context.ask(verb)?;
    issued
        .expires
        .inspect(|&time| print::log(format_args!("It expires at {}.", print::time(time))));
    context.emit(issued, || issued.token.clone())
}

pub fn run(context: &Context, verb: Verb) -> Result<()> {
    let TokenList(tokens) = match verb {
        Verb::Create(verb) => return issue(context, &verb),
        Verb::List(verb) => context.ask(&verb)?,
        Verb::Revoke(verb) => context.ask(&verb)?,
    };
    let row = |token: &Token| {
        [
            token.name.clone(),
            token.rights.iter().join(","),
            if token.collections.is_empty() {
                "(all)".into()
            } else {
                token.collections.iter().join(",")
            },
            if token.revoked {
                "revoked".into()
            } else {
                token.expires.map_or("never".into(), print::time)
            },
        ]
    };
    context.emit(&tokens, || {
        print::table(["NAME", "RIGHTS", "COLLECTIONS", "EXPIRES"], tokens.iter().map(row))
    })
}
