"""Each rule of the syntax of AWS's files."""


def seeds(folder):
    yield b"[default]\r\naws_access_key_id = a\r\nAWS_Secret_Access_Key: b=c\n# d\n; e\n"
    yield b"[DEFAULT]\nregion = r\n[profile  'default'] x\n  credential_process = a\n\n    b\n"
    yield b'[services "a b"]\ns3 =\n  endpoint_url = u\n  Other = v\nsts =\n\tendpoint_url=w'
