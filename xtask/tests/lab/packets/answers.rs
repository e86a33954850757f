//! What the balancer says itself: ping's replies, refusals and "too big", and when it must not.

use anyhow::Result;
use xtask::lab::{
    BALANCER_SIDE_MAC, CLIENT_SIDE_MAC, Control, Kind, Packet, SECOND_SERVICE, SERVICE, Transport,
    echo, frame, wait_until,
};

use super::{
    icmp::{IcmpError, Problem},
    *,
};
use crate::support::{
    modes::Mode,
    shapes::{fragments, noise, reassembled, with_options},
};

const CLOSED: u16 = 9;

fn bench() -> Result<Bench> {
    let listens = "'192.0.2.10:80', '[2001:db8::10]:80', '10.0.0.2:80', '[fd00::2]:80'";
    Bench::in_lab(every_mode::quiet_lab(1500)?, &service("web", listens, "ipip", "'10.2.0.1'"), "")
}

#[test]
fn a_service_address_answers_ping_in_any_shape() -> Result<()> {
    let bench = bench()?;
    let mut answered = 0;
    for family in Family::BOTH {
        let (from, to) = (client(family, 0).ip(), SERVICE.of(family));
        for length in [0, 1, 56, 1400, 8000] {
            let request = echo(from, to, false, &noise(length));
            let expected = echo(to, from, true, &noise(length));
            let expected = IpSlice::from_slice(&expected[ETHERNET..])?;
            for frames in [
                vec![[&request[..], &[0xaa; 9]].concat()],
                vec![with_options(&request, 16)?],
                fragments(&request, length as u16, 8 + length / 32 * 8)?,
            ] {
                let replies = frames.iter().map(|it| bench.sent(it)).collect::<Result<Vec<_>>>()?;
                let reply = reassembled(&replies)?;
                assert_eq!(reply[..12], [CLIENT_SIDE_MAC, BALANCER_SIDE_MAC].concat());
                let ip = IpSlice::from_slice(&reply[ETHERNET..])?;
                assert_eq!((ip.source_addr(), ip.destination_addr()), (to, from));
                assert_eq!(ip.payload(), expected.payload());
                answered += frames.len() as u64;
            }
        }
        bench.assert_dropped(&echo(from, to, true, b"unasked"));
        for others in [bench.lab.balancer.address, SECOND_SERVICE] {
            bench.assert_passed(&echo(from, others.of(family), false, b""));
        }
    }
    let totals = bench.totals()?;
    assert_eq!([totals.answered, totals.dropped, totals.passed], [answered, 2, 4]);
    Ok(())
}

/// RFC 9293, 3.10.7.1, and RFC 1122, 4.1.3.1.
#[test]
fn a_closed_port_is_refused_as_a_host_would() -> Result<()> {
    let bench = bench()?;
    let tcp = |control, sequence, ack| Transport::Tcp { control, sequence, ack };
    let reset = Some(Control::Reset);
    for family in Family::BOTH {
        let (from, to) = (client(family, 1), SERVICE.port(family, CLOSED));
        for (segment, answer) in [
            (Transport::syn(u32::MAX), tcp(reset, 0, Some(5))),
            (tcp(None, 100, None), tcp(reset, 0, Some(105))),
            (tcp(Some(Control::Fin), 100, Some(77)), tcp(reset, 77, None)),
        ] {
            let frame = Packet::new(segment, from, to).carrying(b"hello").frame();
            for frame in [with_options(&frame, 8)?, frame] {
                assert_eq!(Packet::decode(&bench.sent(&frame)?)?, Packet::new(answer, to, from));
            }
        }
        for length in [0, 1, 1400, 8000] {
            let datagram = Packet::new(Transport::UDP, from, to).carrying(&noise(length));
            let told =
                IcmpError::decode(&bench.sent(&datagram.frame())?, Problem::PortUnreachable)?;
            assert_eq!(told.from, to.ip());
            assert!(datagram.frame()[ETHERNET..].starts_with(&told.quote));
            told.assert_is_about(&datagram);
        }
    }
    bench.assert_drops(&[("no_service", 20)]);
    assert_eq!(bench.totals()?.answered, 0);
    Ok(())
}

/// RFC 1812, 4.3.2.7, and RFC 4443, 2.4.
#[test]
fn nothing_is_said_to_a_group_to_nobody_to_a_reset_or_to_a_later_fragment() -> Result<()> {
    let bench = bench()?;
    let questions = |from: IpAddr| -> Result<_> {
        let to = SERVICE.port(if from.is_ipv4() { Family::V4 } else { Family::V6 }, CLOSED);
        let [syn, udp] = [Kind::Syn, Kind::Udp].map(|it| frame(it, (from, 1).into(), to, &[7; 40]));
        Ok([syn, udp, echo(from, to.ip(), false, &[])])
    };
    for from in ["0.0.0.0", "127.0.0.1", "224.0.0.1", "255.255.255.255", "::", "::1", "ff02::1"] {
        questions(from.parse()?)?.iter().for_each(|frame| bench.assert_dropped(frame));
    }
    for family in Family::BOTH {
        let (from, to) = (client(family, 1), SERVICE.port(family, CLOSED));
        for (mut frame, mac) in
            questions(from.ip())?.into_iter().flat_map(|f| [(f.clone(), 0), (f, 6)])
        {
            frame[mac] |= 1;
            bench.assert_dropped(&frame);
        }
        let reset = Transport::Tcp { control: Some(Control::Reset), sequence: 1, ack: None };
        bench.assert_dropped(&Packet::new(reset, from, to).frame());
        for whole in &questions(from.ip())?[..2] {
            let pieces = fragments(whole, 1, 32)?;
            bench.assert_refused(&pieces[0]);
            bench.assert_dropped(&pieces[1]);
        }
    }
    bench.assert_drops(&[("no_service", 7 * 3 + 2 * (6 + 1 + 4))]);
    Ok(())
}

#[test]
fn too_big_tells_exactly_what_fits() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    for mode in Mode::all() {
        let segment = bench.converse(mode, Transport::syn(1), 1)?.request;
        let fits = 1500 - mode.overhead();
        let room = fits as usize + ETHERNET - segment.frame().len();
        let full = segment.clone().carrying(&noise(room)).frame();
        assert_eq!(bench.sent(&full)?.len(), ETHERNET + 1500, "{mode:?}");

        let too_big = segment.carrying(&noise(room + 1));
        let answer = bench.sent(&too_big.frame())?;
        assert_eq!(answer[..12], [CLIENT_SIDE_MAC, BALANCER_SIDE_MAC].concat());
        let told = IcmpError::decode(&answer, Problem::TooBig { mtu: fits })?;
        assert_eq!(told.from, mode.listen().ip());
        told.assert_is_about(&too_big);
    }
    bench.assert_drops(&[("too_big", Mode::all().count() as u64)]);
    Ok(())
}

#[test]
fn a_flood_is_refused_only_in_part_and_counted_in_full() -> Result<()> {
    const BURST: usize = 64;
    let bench = bench()?;
    let to = |kind, port, length| {
        frame(kind, client(Family::V4, 1), SERVICE.port(Family::V4, port), &noise(length))
    };
    let mut fed = 0;
    for frame in [to(Kind::Ack, 80, 1460), to(Kind::Syn, CLOSED, 0), to(Kind::Udp, CLOSED, 0)] {
        let mut is_answered = || {
            fed += 1;
            Ok(bench.program.run(&frame)? != Outcome::Dropped)
        };
        wait_until("a new ration is given out", &mut is_answered)?;
        let mut answers = 1;
        while is_answered()? {
            answers += 1;
            assert!(answers < 1000 * BURST, "there is no limit");
        }
        assert!(answers > BURST / 2, "{answers}");
        wait_until("answers come again", &mut is_answered)?;
    }
    assert_eq!(bench.totals()?.dropped, fed);
    Ok(())
}

/// A switch floods a frame whose destination it does not know, to other balancers too.
#[test]
fn an_l2_frame_that_is_on_its_way_to_its_backend_is_passed() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    for flow in bench.conversations(1)?.iter().filter(|flow| flow.mode.forward == "l2") {
        let whole = flow.request.clone().carrying(&[7; 40]).frame();
        let mut error = IcmpError::about(&flow.reply.frame(), Problem::TimeExceeded, 48)?;
        let mut frames = [fragments(&whole, 1, 32)?, vec![whole, error.frame()]].concat();
        error.quote.resize(1600, 0);
        frames.push(error.frame());
        for mut frame in frames {
            let forwarded = bench.sent(&frame)?;
            frame[..12].copy_from_slice(&forwarded[..12]);
            bench.assert_passed(&frame);
        }
    }
    Ok(())
}
