//! A card's files on the AP bus.

use std::path::Path;
use std::{fs, io};

/// Plugs in a card such as `CEX8P`, with domains 6 and 7. It appears whole.
pub fn plug(root: &Path, adapter: u8, kind: &str) -> io::Result<()> {
    let card = root.join("card-being-plugged");
    let write = |folder: &Path, files: &[(&str, &str)]| {
        fs::create_dir_all(folder)?;
        files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), format!("{text}\n")))
    };
    let state = [
        ("online", "1"),
        ("config", "1"),
        ("load", "0"),
        ("pendingq_count", "0"),
        ("request_count", "100"),
        ("requestq_count", "0"),
    ];
    write(
        &card,
        &[("type", kind), ("ap_functions", "0x06800000"), ("depth", "7"), ("hwtype", "13"), ("raw_hwtype", "13")],
    )?;
    write(&card, &state)?;
    for domain in [6, 7] {
        let queue = card.join(format!("{adapter:02x}.{domain:04x}"));
        write(&queue, &[("interrupt", "Enabled"), ("reset", "No Reset Timer set.")])?;
        write(&queue, &state)?;
        // An accelerator holds no keys.
        if !kind.ends_with('A') {
            write(&card, &[("serialnr", &format!("93AA{adapter:04}"))])?;
            write(&queue, &[("mkvps", &format!("CUR: valid 0x{adapter:02x}{domain:02x}"))])?;
        }
    }
    fs::create_dir_all(root.join("sys/devices/ap"))?;
    fs::rename(card, root.join(format!("sys/devices/ap/card{adapter:02x}")))
}
