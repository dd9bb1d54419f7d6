//! This machine as a recording's features describe it: CPUs, caches, memory and PMUs.

use aux_base::cpus;
use aux_base::quantity::parse_bytes;
use aux_perfdata::encode::{FeatureList, counted, string};
use aux_perfdata::layout::feature;
use zerocopy::IntoBytes;

use super::Sysfs;

/// Adds what sysfs and `proc` say of a machine with these CPUs. What they do not say is left out.
pub fn describe_machine(sysfs: &Sysfs, proc: &Sysfs, online: &[u32], features: &mut FeatureList) {
    let system = sysfs.folder("devices/system");
    let total = kibibytes(&proc.text("meminfo").unwrap_or_default(), "MemTotal:");
    let cores = sysfs.core_pmus();
    let hybrid = cores.iter().map(|pmu| {
        let cpus = sysfs.pmus().folder(pmu).text("cpus").unwrap_or_default();
        [text(pmu), text(&cpus)].concat()
    });
    let mut capable = Vec::new();
    for pmu in sysfs.pmus().entries() {
        let folder = sysfs.pmus().folder(&pmu).folder("caps");
        let read = |name: &String| Some([text(name), text(&folder.text(name)?)].concat());
        match &Vec::from_iter(folder.entries().iter().filter_map(read))[..] {
            [] => {}
            caps if pmu == "cpu" => features.add(feature::CPU_PMU_CAPS, counted(caps, &[])),
            caps => capable.push([counted(caps, &[]), text(&pmu)].concat()),
        }
    }
    for (bit, body) in [
        (feature::CPUDESC, model_name(proc).map(|name| text(&name))),
        (feature::TOTAL_MEM, Some(total.as_bytes().to_vec())),
        (feature::CPU_TOPOLOGY, Some(cpu_topology(&system, online))),
        (feature::NUMA_TOPOLOGY, Some(nodes(&system, online, total))),
        (feature::CACHE, caches(&system, online)),
        (feature::MEM_TOPOLOGY, memory_blocks(&system)),
        (
            feature::HYBRID_TOPOLOGY,
            (cores.len() > 1).then(|| counted(&Vec::from_iter(hybrid), &[])),
        ),
        (
            feature::PMU_CAPS,
            (!capable.is_empty()).then(|| counted(&capable, &[])),
        ),
    ] {
        body.into_iter().for_each(|body| features.add(bit, body));
    }
}

/// The number and the name of each PMU.
pub fn pmu_numbers(sysfs: &Sysfs) -> Vec<(u32, String)> {
    let numbered =
        |name: String| Some((sysfs.pmus().folder(&name).text("type")?.parse().ok()?, name));
    sysfs
        .pmus()
        .entries()
        .into_iter()
        .filter_map(numbered)
        .collect()
}

fn text(text: &str) -> Vec<u8> {
    string(text.as_bytes())
}

fn kibibytes(meminfo: &str, field: &str) -> u64 {
    let line = meminfo
        .split_once(field)
        .and_then(|(_, rest)| rest.lines().next());
    line.and_then(|size| parse_bytes(size).ok()).unwrap_or(0) >> 10
}

/// The kernel works out each CPU's lines as they are read, so only the first are.
fn model_name(proc: &Sysfs) -> Option<String> {
    let mut start = [0; 1024];
    let mut file = std::fs::File::open(proc.path().join("cpuinfo")).ok()?;
    let len = std::io::Read::read(&mut file, &mut start).ok()?;
    let start = String::from_utf8_lossy(&start[..len]);
    let line = start.split_once("model name")?.1.lines().next()?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

/// The sets of CPUs that a file of each CPU lists, each with the folder of its first CPU.
fn sharers(system: &Sysfs, online: &[u32], folder: &str, file: &str) -> Vec<(Sysfs, String)> {
    let (mut sets, mut seen) = (Vec::new(), Vec::new());
    for cpu in online {
        let folder = system.folder(&format!("cpu/cpu{cpu}/{folder}"));
        if !seen.contains(cpu)
            && let Some(list) = folder.text(file)
        {
            seen.extend(cpus::parse(&list).unwrap_or_default());
            sets.push((folder, list));
        }
    }
    sets
}

fn cpu_topology(system: &Sysfs, online: &[u32]) -> Vec<u8> {
    let count = online.last().map_or(0, |last| *last as usize + 1);
    // An id is the same for all of its set, and is -1 for a CPU that is offline.
    let level = |list, id| {
        let (mut lists, mut ids) = (Vec::new(), vec![-1_i32; count]);
        for (folder, list) in sharers(system, online, "topology", list) {
            let id = folder.text(id).and_then(|id| id.parse().ok());
            for cpu in cpus::parse(&list).unwrap_or_default() {
                ids.get_mut(cpu as usize)
                    .into_iter()
                    .for_each(|its| *its = id.unwrap_or(-1));
            }
            // perf finds what follows the lists as if each were padded so.
            let mut padded = list.into_bytes();
            padded.resize(padded.len() | 63, 0);
            lists.push(string(&padded));
        }
        (lists, ids)
    };
    let (packages, package_ids) = level("core_siblings_list", "physical_package_id");
    let (cores, core_ids) = level("thread_siblings_list", "core_id");
    let mut body = [counted(&packages, &[]), counted(&cores, &[])].concat();
    for (core, package) in core_ids.into_iter().zip(package_ids) {
        body.extend([core, package].as_bytes());
    }
    let (dies, die_ids) = level("die_cpus_list", "die_id");
    // Even with no dies: in a stream, perf would take the record's padding for their start.
    body.extend([&counted(&dies, &[]), die_ids.as_bytes()].concat());
    body
}

/// Each node's number and folder.
fn node_folders(system: &Sysfs) -> Vec<(u32, Sysfs)> {
    let numbers = system
        .cpu_list("node/online")
        .ok()
        .flatten()
        .unwrap_or_default();
    let folder = |node| (node, system.folder(&format!("node/node{node}")));
    numbers.into_iter().map(folder).collect()
}

fn nodes(system: &Sysfs, online: &[u32], total: u64) -> Vec<u8> {
    let node = |number: u32, memory: [u64; 2], cpus: &str| {
        [number.as_bytes(), memory.as_bytes(), &text(cpus)].concat()
    };
    let mut nodes = Vec::new();
    for (number, folder) in node_folders(system) {
        let [memory, cpus] =
            ["meminfo", "cpulist"].map(|file| folder.text(file).unwrap_or_default());
        nodes.push(node(
            number,
            ["MemTotal:", "MemFree:"].map(|field| kibibytes(&memory, field)),
            &cpus,
        ));
    }
    // A board's kernel may have no NUMA, and `perf c2c` does not start without a node.
    if nodes.is_empty() {
        nodes.push(node(0, [total, 0], &cpus::List(online).to_string()));
    }
    counted(&nodes, &[])
}

fn caches(system: &Sysfs, online: &[u32]) -> Option<Vec<u8>> {
    let mut caches = Vec::new();
    // The kernel numbers a CPU's caches from the nearest, and perf wants them so.
    for index in 0.. {
        let sets = sharers(
            system,
            online,
            &format!("cache/index{index}"),
            "shared_cpu_list",
        );
        if sets.is_empty() {
            break;
        }
        for (folder, cpus) in sets {
            let numbers = [
                "level",
                "coherency_line_size",
                "number_of_sets",
                "ways_of_associativity",
            ]
            .map(|file| folder.decimal(file).ok().flatten().unwrap_or(0) as u32);
            let [kind, size] =
                ["type", "size"].map(|file| text(&folder.text(file).unwrap_or_default()));
            caches.push([numbers.as_bytes(), &kind, &size, &text(&cpus)].concat());
        }
    }
    let version = 1_u32;
    (!caches.is_empty()).then(|| [version.as_bytes(), &counted(&caches, &[])].concat())
}

/// Which blocks of physical memory each node has.
fn memory_blocks(system: &Sysfs) -> Option<Vec<u8>> {
    let (block_bytes, nodes) = (
        system.hex("memory/block_size_bytes").ok()??,
        node_folders(system),
    );
    let mut words = vec![1, block_bytes, nodes.len() as u64];
    for (node, folder) in nodes {
        let mut bitmap = Vec::new();
        for name in folder.entries() {
            if let Some(block) = name
                .strip_prefix("memory")
                .and_then(|it| it.parse::<u32>().ok())
            {
                bitmap.resize(bitmap.len().max(block as usize / 64 + 1), 0_u64);
                bitmap[block as usize / 64] |= 1 << (block % 64);
            }
        }
        let bits = 64 * bitmap.len() as u64;
        words.extend([node.into(), bits, bits].into_iter().chain(bitmap));
    }
    Some(words.as_bytes().to_vec())
}
