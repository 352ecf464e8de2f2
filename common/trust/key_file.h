#pragma once

#include "common/trust/key.h"

// Keys in files. A cluster without trust has an empty string for its folder of keys.
namespace weft {

inline constexpr const char* server_key_name = "server.key";
inline constexpr const char* client_key_name = "client.key";

// Makes the folder, and whichever of the two keys it lacks.
Status create_keys(const std::string& folder);

// The file is private, and durable on return. One that exists is left alone, with EEXIST.
Status write_key(const std::string& path, const Key& key);

// Refuses a file that every user may read.
Result<Key> read_key(const std::string& path);

// For a service.
Result<Key> find_server_key(const std::string& folder);

// These two take the file that WEFT_KEY names, if it is set. Else a command takes the strongest
// key that its user may read, and a client the client key.
Result<Key> find_strongest_key(const std::string& folder);
Result<Key> find_client_key(const std::string& folder);

bool names_a_key();

// A client never works with the server key, but with a client key made from it.
Result<Key> as_client_key(const Key& key);

}  // namespace weft
