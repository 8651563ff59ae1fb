//! RedisBloom's arguments, replies and error texts.

use cacheguard_harness::wait_until;

use super::*;

const WRONGTYPE: &str = "(error) WRONGTYPE Operation against a key holding the wrong kind of value";

#[test]
fn flags_are_integers_in_resp2_and_booleans_in_resp3() {
    let server = Server::start();
    for (mut client, yes, no) in [
        (server.client(), "1", "0"),
        (server.resp3_client(), "true", "false"),
    ] {
        check(
            &mut client,
            &format!(
                "
            FLUSHALL -> OK
            CG.BF.EXISTS f a -> {no}
            CG.BF.MEXISTS f a b -> [{no}, {no}]
            CG.BF.CARD f -> 0
            EXISTS f -> 0
            CG.BF.MADD f a b a -> [{yes}, {yes}, {no}]
            cg.bf.add f A -> {yes}
            CG.BF.ADD f A -> {no}
            CG.BF.INSERT f items c a ITEMS -> [{yes}, {no}, {yes}]
            CG.BF.EXISTS f c -> {yes}
            CG.BF.MEXISTS f B b -> [{no}, {yes}]
            CG.BF.CARD f -> 5
            TYPE f -> cg-filter"
            ),
        );
        for item in [&b""[..], b"\0\xff\r\n"] {
            assert_eq!(
                client
                    .call_args(&[b"CG.BF.ADD", &b"f"[..], item])
                    .to_string(),
                yes
            );
            assert_eq!(
                client
                    .call_args(&[b"CG.BF.EXISTS", &b"f"[..], item])
                    .to_string(),
                yes
            );
        }
    }
}

#[test]
fn info_gives_five_fields_or_one() {
    let (server, mut client) = start();
    client.call("CG.BF.ADD f a");
    let size = client.call("CG.BF.INFO f").field("Size").int();
    assert!(size > 100 && client.call("MEMORY USAGE f").int() >= size);
    assert_eq!(
        client.call("CG.BF.INFO f").items()[0],
        Reply::Simple("Capacity".into())
    );
    check(&mut client, &format!("
        CG.BF.INFO f -> [Capacity, 100, Size, {size}, Number of filters, 1, Number of items inserted, 1, Expansion rate, 2]
        CG.BF.INFO f capacity -> [100]
        CG.BF.INFO f SIZE -> [{size}]
        CG.BF.INFO f FILTERS -> [1]
        CG.BF.INFO f ITEMS -> [1]
        CG.BF.INFO f EXPANSION -> [2]
        CG.BF.INFO f ERROR -> (error) Invalid information value
        CG.BF.INFO missing ERROR -> (error) ERR not found
        CG.BF.RESERVE fixed 0.01 10 NONSCALING -> OK
        CG.BF.INFO fixed EXPANSION -> [nil]"));
    check(&mut server.resp3_client(), &format!("
        CG.BF.INFO f -> {{Capacity: 100, Size: {size}, Number of filters: 1, Number of items inserted: 1, Expansion rate: 2}}
        CG.BF.INFO f ITEMS -> {{Number of items inserted: 1}}
        CG.BF.INFO fixed EXPANSION -> {{Expansion rate: nil}}"));
}

#[test]
fn another_type_is_an_error_except_to_look_ups() {
    let (_server, mut client) = start();
    client.ok("SET s text");
    for command in [
        "RESERVE s 0.01 10",
        "ADD s a",
        "MADD s a b",
        "INSERT s ITEMS a b",
        "CARD s",
        "INFO s",
        "SCANDUMP s 0",
        "LOADCHUNK s 1 x",
        "DEBUG s",
        "BULKADD s a",
        "BEGIN s BITMAP",
        "COMMIT s 1",
        "ABORT s",
    ] {
        check(&mut client, &format!("CG.BF.{command} -> {WRONGTYPE}"));
    }
    check(
        &mut client,
        "
        CG.BF.EXISTS s a -> 0
        CG.BF.MEXISTS s a b -> [0, 0]
        CG.BF.BULKEXISTS s a -> 0
        CG.BF.RESERVE s x 10 -> (error) ERR bad error rate
        GET s -> text",
    );
}

#[test]
fn reserve_names_a_bad_argument_and_makes_no_key() {
    let (_server, mut client) = start();
    let rate_range = "ERR error rate must be in the range (0.000000, 1.000000)";
    let cases: [(&[&str], &str); 9] = [
        (
            &["x 10", "nan 10", "0.1x 10", "0x 10"],
            "ERR bad error rate",
        ),
        (&["0 10", "1 10", "-0.1 10", "inf 10"], rate_range),
        (
            &[
                ".1 1.5",
                ".1 1e3",
                ".1 +5",
                ".1 010",
                ".1 99999999999999999999",
            ],
            "ERR bad capacity",
        ),
        (
            &[".1 0", ".1 -1", ".1 1073741825"],
            "ERR capacity must be in the range [1, 1073741824]",
        ),
        (&[".1 10 EXPANSION"], "ERR no expansion"),
        (&[".1 10 EXPANSION x"], "ERR bad expansion"),
        (
            &[".1 10 EXPANSION -1", ".1 10 EXPANSION 32769"],
            "ERR expansion must be in the range [0, 32768]",
        ),
        (
            &[
                ".1 10 NONSCALING EXPANSION 1",
                ".1 10 EXPANSION 2 NONSCALING",
            ],
            "Nonscaling filters cannot expand",
        ),
        (&[".1 10 NOSCALING"], "ERR unknown option 'NOSCALING'"),
    ];
    for (arguments, error) in cases {
        for arguments in arguments {
            assert_eq!(
                client.call(format!("CG.BF.RESERVE f {arguments}")).error(),
                error,
                "{arguments}"
            );
        }
    }
    for rate in ["", " 0.1"] {
        assert_eq!(
            client
                .call_args(&["CG.BF.RESERVE", "f", rate, "10"])
                .error(),
            "ERR bad error rate"
        );
    }
    assert_eq!(client.call("DBSIZE"), 0);
}

#[test]
fn reserve_takes_every_form_of_rate_and_any_key_name() {
    let (_server, mut client) = start();
    for rate in [".1", "1e-3", "1e-320", "0.99"] {
        client.ok(format!("CG.BF.RESERVE {rate} {rate} 10"));
    }
    assert!(
        client.call("CG.BF.DEBUG 0.99").items()[1]
            .text()
            .ends_with("ratio:1.25e-1")
    );
    check(
        &mut client,
        "
        CG.BF.RESERVE .1 .1 10 -> (error) ERR item exists
        CG.BF.RESERVE nonscaling .1 10 -> OK
        CG.BF.INFO nonscaling EXPANSION -> [2]
        CG.BF.RESERVE expansion .1 10 -> OK
        CG.BF.RESERVE zero .1 10 expansion 0 -> OK
        CG.BF.INFO zero EXPANSION -> [nil]
        CG.BF.RESERVE both .1 10 EXPANSION 0 nonscaling -> OK",
    );
}

#[test]
fn insert_checks_its_options_and_uses_them_only_to_create() {
    let (_server, mut client) = start();
    check(
        &mut client,
        "
        CG.BF.INSERT f CAPACITY x ITEMS a -> (error) Bad capacity
        CG.BF.INSERT f CAPACITY 0 ITEMS a -> (error) Bad capacity
        CG.BF.INSERT f ERROR 1 ITEMS a -> (error) Bad error rate
        CG.BF.INSERT f EXPANSION 32769 ITEMS a -> (error) Bad expansion
        CG.BF.INSERT f cap 9 ITEMS a -> (error) Unknown argument received
        CG.BF.INSERT f NOCREATE CAPACITY 5 ITEMS a -> (error) ERR not found
        DBSIZE -> 0
        CG.BF.INSERT f CAPACITY 5 capacity 7 EXPANSION 4 ERROR 1e-6 ITEMS NOCREATE -> [1]
        CG.BF.INSERT f NOCREATE CAPACITY 9 ITEMS b -> [1]
        CG.BF.INSERT f CAPACITY x ITEMS c -> (error) Bad capacity
        CG.BF.INFO f CAPACITY -> [7]
        CG.BF.INFO f EXPANSION -> [4]
        CG.BF.INSERT fixed NONSCALING EXPANSION 2 ITEMS a -> [1]
        CG.BF.INFO fixed EXPANSION -> [nil]",
    );
}

#[test]
fn too_few_or_too_many_arguments_are_an_arity_error() {
    let (_server, mut client) = start();
    client.call("CG.BF.ADD f a");
    for line in [
        "reserve g .1",
        "reserve g .1 10 EXPANSION 0 NONSCALING x",
        "add f",
        "add f a b",
        "madd f",
        "insert f NOCREATE NONSCALING",
        "insert f NOCREATE ITEMS",
        "insert f NOCREATE CAPACITY",
        "exists f",
        "mexists f",
        "card f a",
        "info f SIZE ITEMS",
        "scandump f",
        "loadchunk f 1",
        "bulkadd f a b",
        "bulkexists f",
        "begin f",
        "begin f .1 10 x",
        "commit f",
        "abort f x",
    ] {
        let name = line.split(' ').next().unwrap();
        let error = format!("ERR wrong number of arguments for 'cg.bf.{name}' command");
        assert_eq!(client.call(format!("CG.BF.{line}")).error(), error);
    }
}

#[test]
fn a_full_filter_grows_or_cuts_the_reply_short() {
    let (_server, mut client) = start();
    check(
        &mut client,
        "
        CG.BF.RESERVE fixed 0.001 3 NONSCALING -> OK
        CG.BF.MADD fixed a b c d a e -> [1, 1, 1, (error) ERR non scaling filter is full]
        CG.BF.ADD fixed d -> (error) ERR non scaling filter is full
        CG.BF.BULKADD fixed d -> (error) ERR non scaling filter is full
        CG.BF.ADD fixed a -> 0
        CG.BF.MEXISTS fixed c d -> [1, 0]
        CG.BF.RESERVE grows 0.001 2 EXPANSION 3 -> OK
        CG.BF.MADD grows a b a -> [1, 1, 0]
        CG.BF.INFO grows FILTERS -> [1]
        CG.BF.ADD grows c -> 1
        CG.BF.INFO grows FILTERS -> [2]
        CG.BF.INFO grows CAPACITY -> [8]",
    );
    assert_eq!(client.call("CG.BF.DEBUG grows").items().len(), 3);
}

#[test]
fn a_blob_holds_the_same_items_as_separate_arguments() {
    let (_server, mut client) = start();
    assert_eq!(
        client.call_args(&["CG.BF.BULKADD", "f", "a\nb\na\n\nc\r\n"]),
        4
    );
    assert_eq!(
        client
            .call_args(&["CG.BF.MEXISTS", "f", "a", "", "c", "c\r"])
            .to_string(),
        "[1, 1, 0, 1]"
    );
    for (blob, flags) in [
        ("b\nx\na", "101"),
        ("b\nx\na\n", "101"),
        ("\n", "1"),
        ("", ""),
    ] {
        assert_eq!(client.call_args(&["CG.BF.BULKEXISTS", "f", blob]), flags);
    }
    assert_eq!(
        client.call_args(&["CG.BF.BULKEXISTS", "missing", "a\nb"]),
        "00"
    );
    assert_eq!(client.call_args(&["CG.BF.BULKADD", "f", ""]), 0);
}

#[test]
fn a_scandump_loads_into_an_equal_filter() {
    let (_server, mut client) = start();
    client.ok("CG.BF.RESERVE f 0.0001 1000 EXPANSION 1000");
    add(&mut client, "f", 0..5000);
    let pieces = scandump(&mut client, "f");
    assert!(pieces[0].0 == 1 && pieces.len() > 3);

    load(&mut client, "copy", &pieces[..2]);
    assert!(
        has_all(&mut client, "copy", 0..9000),
        "a half-loaded filter answers maybe"
    );
    load(&mut client, "copy", &pieces[2..]);
    assert!(has_all(&mut client, "copy", 0..5000) && !has_all(&mut client, "copy", 0..9000));
    assert_eq!(
        client.call("CG.BF.DEBUG copy"),
        client.call("CG.BF.DEBUG f")
    );
    assert_eq!(
        client.call("DEBUG DIGEST-VALUE copy"),
        client.call("DEBUG DIGEST-VALUE f")
    );

    for piece in [
        &pieces[0],
        &(0, vec![]),
        &(2, b"junk".to_vec()),
        &(-1, b"junk".to_vec()),
    ] {
        assert_eq!(
            loadchunk(&mut client, "copy", piece).error(),
            "ERR received bad data"
        );
    }
    check(
        &mut client,
        "
        CG.BF.SCANDUMP f 999999 -> [0, ]
        CG.BF.SCANDUMP f x -> (error) Second argument must be numeric
        CG.BF.SCANDUMP missing 0 -> (error) ERR not found
        CG.BF.LOADCHUNK f x data -> (error) ERR Second argument must be numeric
        CG.BF.LOADCHUNK f 999999 data -> (error) ERR invalid offset - no link found
        CG.BF.LOADCHUNK missing 2 data -> (error) ERR not found
        CG.BF.LOADCHUNK missing 1 junk -> (error) ERR received bad data
        CG.BF.DEBUG missing -> (error) ERR not found",
    );
}

#[test]
fn a_filter_is_an_ordinary_key_with_a_hash_key_of_its_own() {
    let (_server, mut client) = start();
    check(
        &mut client,
        "
        CG.BF.ADD f a -> 1
        CG.BF.ADD twin a -> 1
        PEXPIREAT f 99999999999999 -> 1
        COPY f copy -> 1
        CG.BF.ADD f b -> 1
        PEXPIRETIME f -> 99999999999999
        CG.BF.MEXISTS copy a b -> [1, 0]
        PERSIST copy -> 1",
    );
    assert_ne!(
        client.call("DEBUG DIGEST-VALUE copy"),
        client.call("DEBUG DIGEST-VALUE twin")
    );

    client.ok("CG.BF.RESERVE big 0.01 10000000");
    assert_eq!(client.call("UNLINK big"), 1);
    wait_until("it is freed in the background", || {
        client.info_int("lazyfreed_objects") == 1
    });
}

#[test]
fn changes_raise_events_and_trip_watch_but_look_ups_do_not() {
    let (server, mut client) = start();
    let mut watcher = server.client();
    client.ok("CONFIG SET notify-keyspace-events KA");
    watcher.call("SUBSCRIBE __keyspace@0__:f");
    check(
        &mut client,
        "
        CG.BF.RESERVE f 0.01 10 -> OK
        CG.BF.ADD f 1 -> 1
        CG.BF.ADD f 1 -> 0",
    );
    build(&mut client, "f", BLOOM, 0..5);
    begin(&mut client, "f", BLOOM);
    client.call("CG.BF.ABORT f");
    for event in ["reserve", "add", "begin", "add", "commit", "begin", "abort"] {
        assert_eq!(watcher.read().items()[2].text(), format!("cg.bf.{event}"));
    }

    let mut other = server.client();
    for (command, outcome) in [
        ("MEXISTS f 9", "[]"),
        ("RESERVE f .1 1", "[]"),
        ("ADD f 9", "nil"),
    ] {
        other.ok("WATCH f");
        client.call(format!("CG.BF.{command}"));
        other.ok("MULTI");
        assert_eq!(other.call("EXEC").to_string(), outcome, "{command}");
    }
}

#[test]
fn aliases_are_off_by_default_and_reach_a_replica_without_them() {
    let primary = Server::builder()
        .config("cacheguard.bf-aliases yes")
        .start();
    let replica = primary.replica(Server::builder());
    let mut client = primary.client();
    check(
        &mut client,
        "
        BF.RESERVE f 0.001 2 NONSCALING -> OK
        BF.ADD f a -> 1
        BF.MADD f b c -> [1, (error) ERR non scaling filter is full]
        BF.INSERT g ITEMS a -> [1]
        BF.INSERT g NOCREATE ITEMS -> (error) ERR wrong number of arguments for 'bf.insert' command
        BF.MEXISTS f a c -> [1, 0]
        BF.CARD f -> 2",
    );
    for (cursor, data) in scandump(&mut client, "f") {
        let cursor = cursor.to_string();
        assert_eq!(
            client.call_args(&[b"BF.LOADCHUNK", &b"copy"[..], cursor.as_bytes(), &data]),
            "OK"
        );
    }
    primary.assert_mirrored_by(&replica);
    assert!(
        replica
            .client()
            .call("BF.CARD f")
            .error()
            .contains("unknown command")
    );
}

#[test]
fn aliases_whose_names_are_taken_stop_the_load_with_the_reason() {
    let taken = Server::builder()
        .without_module()
        .config("rename-command ECHO BF.ADD")
        .config(format!(
            "loadmodule {:?}",
            cacheguard_harness::module_path()
        ))
        .config("cacheguard.bf-aliases yes");
    let log = taken.try_start().err().expect("a refusal");
    assert!(
        log.contains("bf.add") && log.contains("bf-aliases"),
        "{log}"
    );
}
