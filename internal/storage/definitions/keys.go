package definitions

// SettingPrefix starts the key of an entry that no client has declared.
const SettingPrefix = "setting "

// Key names something in a virtual host. That comes after its length, since names may hold any bytes.
func Key(prefix, vhost, name string) string {
	return prefix + string([]byte{byte(len(vhost))}) + vhost + name
}
