// A module of its own, so that the library does not depend on its peers.
module cacheguard/peers

go 1.26.0

require (
	cacheguard v0.0.0
	github.com/dtm-labs/rockscache v0.1.1
	github.com/redis/go-redis/v9 v9.24.1
	github.com/redis/rueidis v1.0.80
	github.com/redis/rueidis/rueidisaside v1.0.74
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/google/uuid v1.3.0 // indirect
	github.com/lithammer/shortuuid v3.0.0+incompatible // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/sync v0.1.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace cacheguard => ../
