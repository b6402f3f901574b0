# A chat model that is shown the options and asked which is meant. See docs/servers.md.
_target_: pragdiv.listeners.chat.ChatListener
name: chat
model: null # a local model's preset, name or folder; null is the server's model, or else smolvlm or smollm
prompt: null # the question after the options, with {text} for the text
region: box # how an object is shown: crop or box
server: # where the judge differs from server.url, server.model and server.key_variable
  url: null
  model: null
  key_variable: null
