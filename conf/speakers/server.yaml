# A model behind an OpenAI-compatible server, which server.url= and server.model= name. See docs/servers.md.
_target_: pragdiv.speakers.server.ServerSpeaker
