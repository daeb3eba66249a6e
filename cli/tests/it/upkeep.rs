//! The worst day, through the command line.

use crate::site::Site;

#[test]
fn a_lost_cartridge_and_then_a_lost_catalogue_cost_nothing() {
    let site = Site::new();
    site.put("large", 5 << 20);
    let site = site.archived();
    site.ok("status").prints("full margin");
    let holders = site.holders("large");
    site.ok(&format!("sim corrupt {}", holders[0]));
    site.run("scrub").exits(1).prints(&holders[0]);
    site.run("status").exits(1).prints("entail repair");
    site.ok("repair").prints("Rebuilt 1 fragment");
    site.ok("scrub").prints("no damage");
    site.ok(&format!("sim destroy {}", holders[1]));
    site.sh("rm -r home/catalogue");
    site.fails("ls", "entail rescue");
    site.ok("rescue").prints("Rescued 1 version");
    site.ok("repair");
    site.ok("status");
    assert_eq!(site.assert_intact()["decoded_bytes"], 0);
}
