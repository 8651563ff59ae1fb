//! What the server knows of these commands: their keys, their flags and the access that they need.

use cacheguard_harness::Server;

use crate::conversation::*;

#[test]
fn each_declares_its_key_and_whether_it_reads_writes_or_administers() {
    let server = Server::start();
    Conversation::over(server.client()).check(
        "COMMAND GETKEYSANDFLAGS CG.READ k CALLER c META -> [[k, [RO, access]]]
        COMMAND GETKEYSANDFLAGS CG.GET k WITHIN t META -> [[k, [RW, access, update]]]
        COMMAND GETKEYS CG.RELEASE k t -> [k]
        COMMAND GETKEYS CG.ADMIT k -> [k]
        COMMAND GETKEYS CG.LOADS p: -> error: no key arguments
        COMMAND GETKEYS CG.DROPLOADS p: -> error: no key arguments",
    );
    let mut client = server.client();
    for (command, kind) in [
        ("CG.READ", "readonly"),
        ("CG.RELEASE", "write"),
        ("CG.ADMIT", "write"),
        ("CG.LOADS", "admin"),
        ("CG.DROPLOADS", "admin"),
    ] {
        let info = client.call(format!("COMMAND INFO {command}"));
        let flags = info.items()[0].items()[2].items();
        let mut kinds = vec!["readonly", "write", "admin"];
        kinds.retain(|kind| flags.iter().any(|flag| flag == kind));
        assert_eq!(kinds, [kind], "{command}");
    }
    for (command, option) in [
        ("CG.GET", "WITHIN"),
        ("CG.GET", "META"),
        ("CG.READ", "META"),
    ] {
        let docs = client.call(format!("COMMAND DOCS {command}")).to_string();
        assert!(docs.contains(option), "{docs}");
    }
}

#[test]
fn cg_read_needs_read_access_to_its_key_and_the_others_write_access() {
    let server = with_policies("r: ALLOW ids; w: ALLOW ids")
        .config("user app on >password %R~r:* %W~w:* +@all")
        .start();
    Conversation::over(server.client()).check(
        "CG.BF.BEGIN ids BITMAP -> $build
        CG.BF.COMMIT ids $build -> OK
        AUTH app password -> OK
        CG.READ r:1 -> [reject, nil, filter]
        CG.READ w:1 -> error: NOPERM
        CG.RELEASE r:1 token -> error: NOPERM
        CG.RELEASE w:1 token -> 0
        CG.ADMIT r:1 -> error: NOPERM
        CG.ADMIT w:1 -> 1
        CG.READ r:1 -> [ask, nil, nil]",
    );
}
