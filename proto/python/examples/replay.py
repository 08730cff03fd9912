"""A replay: records a conversation, and reads it back as it was at each step."""

from runstead import Client, message, text_of

with Client() as client:
    session_id = client.create_session(title="Tides").session.id
    client.append_message(session_id=session_id, message=message("user", "When is high tide?"))
    with client.turn(session_id) as turn:
        turn.reply(["At ", "noon."])

    for record in client.records(f"session/{session_id}"):
        draft = client.get(f"session/{session_id}", at_seq=record.seq).text("reply/text")
        print(record.seq, record.event.session.WhichOneof("kind"), repr(draft))
    for each in client.messages(session_id):
        print(f"{each.role}: {text_of(each)}")
