//! Checks that each shard's packets are handled near it.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr},
    path::Path,
};

use entail_device::{Bus, Check};

use crate::{
    Layout, Settings, ShardPlan,
    doctor::check,
    placement::{self, numa_node_of_core},
};

/// For each shard that a node would start: its adapters, and its NIC's queues and interrupts.
pub fn examine_network(
    bus: &dyn Bus,
    settings: &Settings,
    configured: &[ShardPlan],
    layout: &Layout,
) -> Vec<Check> {
    let mut drives = entail_device::scan(bus).map(|scan| scan.drives).unwrap_or_default();
    drives.retain(|drive| settings.drives.is_empty() || settings.drives.contains(&drive.serial));
    let shards = match placement::on_this_host(bus, &drives, configured) {
        Ok(shards) => shards,
        Err(why) => return vec![check("shards", false, why.message, "mend [node] in entail.toml")],
    };
    let ip = |shard: &ShardPlan| shard.listen.map_or(layout.ip, |listen| listen.ip());
    let examine = |shard: &ShardPlan| {
        let node = numa_node_of_core("/sys".as_ref(), shard.core);
        let own = drives.iter().filter(|drive| shard.drives.contains(&drive.serial));
        let far = own.filter(|d| bus.numa_node(&d.path).zip(node).is_some_and(|(a, b)| a != b));
        let far = Vec::from_iter(far.map(|drive| drive.serial.as_str()));
        let found = match far.is_empty() {
            true => format!("drives {}", shard.drives.join(", ")),
            false => format!("the adapter of {} is on another NUMA node", far.join(", ")),
        };
        let (name, mend) = (format!("shard on core {}", shard.core), "move it in [[node.shards]]");
        let sharers = shards.iter().filter(|other| ip(other) == ip(shard)).count();
        [
            check(&name, far.is_empty(), found, mend),
            nic("/".as_ref(), shard.core, ip(shard), sharers),
        ]
    };
    shards.iter().flat_map(examine).collect()
}

fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// The interface whose own network has `ip`, or for the unspecified address the default route's.
fn interface(root: &Path, ip: IpAddr) -> Option<String> {
    let ip = match ip {
        IpAddr::V6(ip) if !ip.is_unspecified() => {
            let (table, wanted) =
                (text(root.join("proc/net/if_inet6")), format!("{:032x}", ip.to_bits()));
            let line = table.lines().find(|line| line.starts_with(&wanted))?;
            return line.split_whitespace().last().map(String::from);
        }
        IpAddr::V6(_) => Ipv4Addr::UNSPECIFIED,
        IpAddr::V4(ip) => ip,
    };
    let route = |line: &str| {
        let fields = Vec::from_iter(line.split_whitespace());
        let number = |at: usize| u32::from_str_radix(fields.get(at)?, 16).ok();
        let (network, mask) = (number(1)?, number(7)?);
        let covers = u32::from_ne_bytes(ip.octets()) & mask == network;
        covers.then(|| (mask.count_ones(), fields[0].to_owned()))
    };
    text(root.join("proc/net/route")).lines().filter_map(route).max().map(|(_, name)| name)
}

/// A list such as `0-3,8`.
fn cores(list: &str) -> impl Iterator<Item = usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten()
}

/// `sharers` is how many shards listen at `ip`.
fn nic(root: &Path, core: usize, ip: IpAddr, sharers: usize) -> Check {
    let (name, sys) = (format!("NIC of core {core}"), root.join("sys"));
    let found = (!ip.is_loopback()).then(|| interface(root, ip)).flatten();
    let folder = found.as_ref().map(|nic| sys.join("class/net").join(nic));
    let device = folder.as_ref().and_then(|folder| fs::canonicalize(folder.join("device")).ok());
    let (Some(nic), Some(folder), Some(device)) = (found, folder, device) else {
        return check(&name, true, format!("{ip} is on no physical NIC"), "");
    };
    // A virtio device hangs below the PCI function that has the interrupts.
    let pci = device.ancestors().find(|at| at.join("msi_irqs").exists()).unwrap_or(&device);
    let queues = names(folder.join("queues")).iter().filter(|q| q.starts_with("rx-")).count();
    let affinity = |irq: &String| {
        let lists = ["effective_affinity_list", "smp_affinity_list"];
        let lists = lists.map(|list| text(root.join("proc/irq").join(irq).join(list)));
        lists.into_iter().find(|list| !list.trim().is_empty()).unwrap_or_default()
    };
    let lists = Vec::from_iter(names(pci.join("msi_irqs")).iter().map(affinity));
    let node = numa_node_of_core(&sys, core);
    let near = lists.iter().filter(|list| cores(list).any(|c| numa_node_of_core(&sys, c) == node));
    let nic_node = text(pci.join("numa_node")).trim().parse::<usize>().ok();
    let (near, all) = (near.count(), lists.len());
    let mend = if nic_node.zip(node).is_some_and(|(nic, own)| nic != own) {
        format!("{nic} is on another NUMA node; give this shard the address of a nearer NIC")
    } else if queues < sharers {
        format!("give {nic} a queue for each shard: ethtool -L {nic} combined {sharers}")
    } else if near < sharers.min(all) {
        format!(
            "write {core} to /proc/irq/N/smp_affinity_list for one of {nic}'s interrupts, and stop irqbalance"
        )
    } else {
        String::new()
    };
    let found = format!(
        "{nic}: {queues} queues for {sharers} shards; {near} of {all} interrupts on its NUMA node"
    );
    check(&name, mend.is_empty(), found, &mend)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nic_needs_a_queue_and_an_interrupt_near_each_shard() {
        let root = tempfile::tempdir().unwrap();
        let put = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, text))
                .unwrap();
        };
        let network = u32::from_ne_bytes([192, 0, 2, 0]);
        let mask = u32::from_ne_bytes([255, 255, 255, 0]);
        put(
            "proc/net/route",
            &format!("Iface\neth0 0 1 3 0 0 0 0\neth1 {network:X} 0 1 0 0 0 {mask:X}"),
        );
        put("sys/devices/system/cpu/cpu1/node0", "");
        put("sys/devices/system/cpu/cpu8/node1", "");
        put("sys/class/net/eth1/queues/rx-0", "");
        put("sys/class/net/eth1/device/numa_node", "0\n");
        put("sys/class/net/eth1/device/msi_irqs/40", "");
        put("proc/irq/40/smp_affinity_list", "8-9\n");
        let mend = |core, sharers| nic(root.path(), core, [192, 0, 2, 7].into(), sharers).mend;
        assert!(mend(8, 1).contains("eth1 is on another NUMA node"));
        assert!(mend(1, 2).contains("ethtool -L eth1 combined 2"));
        assert!(mend(1, 1).contains("write 1 to /proc/irq"));
        put("proc/irq/40/effective_affinity_list", "0,1\n");
        assert_eq!(mend(1, 1), "");
    }
}
