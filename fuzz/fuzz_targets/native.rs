//! The native codec: any bytes give a message or a fault, and a message encodes to the same again.
#![no_main]

use bytes::BytesMut;
use libfuzzer_sys::fuzz_target;
use udepot_proto::native::{
    Frame, HEADER_BYTES, MAX_BODY_BYTES, decode_answer, decode_forwarded, decode_request,
    encode_forwarded, encode_forwarded_answer, encode_request,
};

fn frame_of(mut output: BytesMut, tail: Option<&[u8]>) -> Frame {
    output.extend_from_slice(tail.unwrap_or_default());
    assert_eq!(Frame::measure(&output, MAX_BODY_BYTES), Ok(output.len()));
    let bytes = output.len();
    Frame::take(&mut output, bytes)
}

fn check(frame: Frame) {
    let copy = || Frame { body: frame.body.clone(), ..frame };
    // A request has one encoding.
    if let Ok(request) = decode_request(copy()) {
        let mut output = BytesMut::new();
        let tail = encode_request(frame.id, &request, &mut output);
        let again = frame_of(output, tail.map(|tail| &tail[..]));
        assert_eq!((again.id, again.kind, &again.body), (frame.id, frame.kind, &frame.body));
    }
    if let Ok((request, limits)) = decode_forwarded(copy()) {
        let mut output = BytesMut::new();
        let tail = encode_forwarded(frame.id, &request, limits, &mut output);
        let again = frame_of(output, tail.map(|tail| &tail[..]));
        assert_eq!((again.id, again.kind, &again.body), (frame.id, frame.kind, &frame.body));
    }
    if let Ok(answer) = decode_answer(copy()) {
        let mut output = BytesMut::new();
        let tail = encode_forwarded_answer(frame.id, answer.clone(), &mut output);
        assert_eq!(decode_answer(frame_of(output, tail.as_deref())), Ok(answer));
    }
}

fuzz_target!(|bytes: &[u8]| {
    // Once as a body, which spares the fuzzer guessing a header.
    if let [kind, body @ ..] = bytes {
        check(Frame { id: 0, kind: *kind, body: body.to_vec().into() });
    }
    let mut input = BytesMut::from(bytes);
    while let Ok(length) = Frame::measure(&input, 256) {
        assert!((HEADER_BYTES..=HEADER_BYTES + 256).contains(&length));
        if length > input.len() {
            break;
        }
        check(Frame::take(&mut input, length));
    }
});
