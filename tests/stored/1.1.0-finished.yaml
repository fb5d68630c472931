# What tiny-ci 1.1.0 stored on Debian 13 in a first boot with `reapply` on, and in an `apply`
# that gave ops a second key.
# Only the cache of the image's own config is left out. Never edit this: machines hold it as it is.
/etc/ssh/sshd_config.d/50-cloud-init.conf: |
  PasswordAuthentication no
/etc/sudoers.d/90-cloud-init-users: |
  # Written by tiny-ci from the 'users' of the cloud-config.

  # User rules for ops
  ops ALL=(ALL) ALL
/home/ops/.ssh/authorized_keys: |
  ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znA owner
  ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znB other
/var/lib/cloud/data/instance-id: |
  i-stored
/var/lib/cloud/data/ledger.jsonl: |2

  [1, "scripts_per_once", "", "closed", "", "unchanged", ""]
/var/lib/cloud/data/network.json: |
  {"renames": [], "macs": [], "patience": 0, "files": ["/etc/systemd/network/10-cloud-init-eth0.network"], "done": true, "instance": "i-stored", "digest": "888b9899a8e01149"}
/var/lib/cloud/data/previous-datasource: |
  DataSourceNoCloud: DataSourceNoCloud [seed=/var/lib/cloud/seed/nocloud]
/var/lib/cloud/data/previous-hostname: |
  web1
/var/lib/cloud/data/previous-instance-id: |
  NO_PREVIOUS_INSTANCE_ID
/var/lib/cloud/data/python-version: '3.13'
/var/lib/cloud/data/result.json: |
  {"v1": {"datasource": "DataSourceNoCloud [seed=/var/lib/cloud/seed/nocloud]", "errors": []}}
/var/lib/cloud/data/set-hostname: |
  {"fqdn": "lab", "hostname": "web1"}
/var/lib/cloud/data/status.json: |
  {"v1": {"datasource": "DataSourceNoCloud [seed=/var/lib/cloud/seed/nocloud]", "stage": null, "init-local": {"start": 453.95, "finished": 453.99, "errors": [], "recoverable_errors": {}, "notices": []}, "init": {"start": 453.99, "finished": 454.03, "errors": [], "recoverable_errors": {}, "notices": []}, "modules-config": {"start": 454.03, "finished": 454.04, "errors": [], "recoverable_errors": {}, "notices": []}, "modules-final": {"start": 454.16, "finished": 454.28, "errors": [], "recoverable_errors": {}, "notices": []}}}
/var/lib/cloud/instance:
  link: /var/lib/cloud/instances/i-stored
/var/lib/cloud/instances/i-stored/applied.json: |
  {"format": 1, "seed": "2134a9d221f2da98", "keys": {"hostname": "c4650254068601be", "ssh_pwauth": "ea0c4734057601ec", "timezone": "b4a599a0196a0412", "users": "dff52dcc46646474", "write_files": "871d22cf0828215c", "runcmd": "373ec2a889c7098c", "phone_home": "d0a1c65d52ac0d75", "power_state": "e8510600a74709b8", "datasource_list": "7f3fc2d23ba405e5", "ssh_genkeytypes": "3d252c47367d0570", "system_info": "711766518046452c", "tiny_ci": "5ac8cea837f6063e", "disable_root": "5dcee3b303f901a1", "preserve_hostname": "ea0c4734057601ec", "output": "e69820249c58112e", "ssh_authorized_keys": "5f0bab3d283804c2", "password": "ea0c4734057601ec", "scripts": "0d4cbb29011500b9"}}
/var/lib/cloud/instances/i-stored/boot-finished: |
  454.28 - Tue, 29 Dec 2026 11:51:08 +0000 - v. 1.1.0
/var/lib/cloud/instances/i-stored/cloud-config.txt: |
  #cloud-config
  hostname: web1
  ssh_pwauth: false
  timezone: Asia/Tokyo
  users:
    - name: ops
      sudo: ALL=(ALL) ALL
      lock_passwd: false
      hashed_passwd: $6$salt$hhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhh
      ssh_authorized_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znA owner]
  write_files:
    - {path: /etc/done, content: done, permissions: '0600'}
    - {path: /opt/late, content: late}
  runcmd: [echo runcmd >> /srv/runs]
  phone_home: {url: 'http://127.0.0.1:8000/home', tries: 1}
  power_state: {mode: reboot, delay: 600}
/var/lib/cloud/instances/i-stored/datasource: |
  DataSourceNoCloud: DataSourceNoCloud [seed=/var/lib/cloud/seed/nocloud]
/var/lib/cloud/instances/i-stored/documents.json: |
  {"format": 1, "documents": [["user-data", "#cloud-config\nhostname: web1\nssh_pwauth: false\ntimezone: Asia/Tokyo\nusers:\n  - name: ops\n    sudo: ALL=(ALL) ALL\n    lock_passwd: false\n    hashed_passwd: $6$salt$hhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhh\n    ssh_authorized_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znA owner]\nwrite_files:\n  - {path: /etc/done, content: done, permissions: '0600'}\n  - {path: /opt/late, content: late}\nruncmd: [echo runcmd >> /srv/runs]\nphone_home: {url: 'http://127.0.0.1:8000/home', tries: 1}\npower_state: {mode: reboot, delay: 600}\n"]]}
/var/lib/cloud/instances/i-stored/ledger.jsonl: |2

  [1, "consume_data", "", "closed", "", "changed", ""]

  [1, "users_groups", "making ops", "started", "", "", ""]

  [1, "holds secret", "/etc/done", "made", "", "", ""]
  [1, "write_files", "/etc/done", "done", "50e37319d4712ec3", "", ""]
  [1, "write_files", "/opt/late", "done", "9dd99771dd8e2ed1", "", ""]
  [1, "write_files", "", "done", "9b4a597760b65e97", "", ""]
  [1, "account", "ops", "made", "", "", ""]
  [1, "users_groups", "making ops", "done", "", "", ""]
  [1, "users_groups", "user ops", "done", "4b30f39e8d9749d4", "", ""]
  [1, "password", "ops", "made", "", "", ""]
  [1, "users_groups", "password of ops", "done", "65454a9bfcb73c1c", "", ""]
  [1, "key", "/home/ops/.ssh/authorized_keys AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znA", "made", "", "", ""]
  [1, "users_groups", "keys of ops", "done", "d2aad04537cc1ee7", "", ""]
  [1, "sudo", "ops", "made", "", "/etc/sudoers.d/90-cloud-init-users", ""]
  [1, "users_groups", "sudo rules of ops", "done", "5758ca43669e06f7", "", ""]
  [1, "host keys", "", "made", "", "", ""]
  [1, "ssh", "host keys", "done", "e7f4f83b86be139f", "", ""]

  [1, "seed_random", "", "closed", "", "unchanged", ""]
  [1, "write_files", "", "closed", "", "changed", ""]
  [1, "mounts", "", "closed", "", "unchanged", ""]
  [1, "users_groups", "", "closed", "", "changed", ""]
  [1, "ssh", "", "closed", "", "changed", ""]

  [1, "sshd", "/etc/ssh/sshd_config.d/50-cloud-init.conf PasswordAuthentication", "made", "", "no", ""]
  [1, "set_passwords", "ssh_pwauth", "done", "ea0c4734057601ec", "", ""]
  [1, "set_passwords", "", "done", "96afca771fc70e5b", "", ""]
  [1, "timezone", "", "done", "b4a599a0196a0412", "", ""]
  [1, "runcmd", "", "done", "cd659540fc2d0d1e", "", ""]

  [1, "ssh_import_id", "", "closed", "", "skipped", ""]
  [1, "set_passwords", "", "closed", "", "changed", ""]
  [1, "timezone", "", "closed", "", "changed", ""]
  [1, "runcmd", "", "closed", "", "changed", ""]

  [1, "write_files_deferred", "", "done", "0d4cbb29011500b9", "", ""]

  [1, "write_files_deferred", "", "closed", "", "unchanged", ""]
  [1, "reset_rmc", "", "closed", "", "skipped", ""]
  [1, "rightscale_userdata", "", "closed", "", "unchanged", ""]
  [1, "scripts_vendor", "", "closed", "", "unchanged", ""]
  [1, "scripts_per_instance", "", "closed", "", "unchanged", ""]

  [1, "scripts_user", "runcmd", "started", "cd659540fc2d0d1e", "scripts_user: runcmd was cut short, and is not run again", ""]

  [1, "scripts_user", "runcmd", "done", "cd659540fc2d0d1e", "", ""]
  [1, "phone_home", "url", "done", "6e2d0b9f77d42ed9", "", ""]
  [1, "phone_home", "", "done", "6e2d0b9f77d42ed9", "", ""]
  [1, "power_state_change", "", "done", "9955744cb14e1546", "", ""]

  [1, "scripts_user", "", "closed", "", "changed", ""]
  [1, "ssh_authkey_fingerprints", "", "closed", "", "unchanged", ""]
  [1, "keys_to_console", "", "closed", "", "unchanged", ""]
  [1, "install_hotplug", "", "closed", "", "skipped", ""]
  [1, "phone_home", "", "closed", "", "changed", ""]
  [1, "power_state_change", "", "closed", "", "changed", ""]

  [1, "users_groups", "password of ops", "done", "9607a3a936ec05aa", "", ""]
  [1, "key", "/home/ops/.ssh/authorized_keys AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znB", "made", "", "", ""]
  [1, "users_groups", "keys of ops", "done", "5cfca28f37751edf", "", ""]
/var/lib/cloud/instances/i-stored/power-state-changed: |
  reboot
/var/lib/cloud/instances/i-stored/record.json: |
  {"format": 1, "source": "NoCloud", "instance_id": "i-stored", "description": "DataSourceNoCloud [seed=/var/lib/cloud/seed/nocloud]", "platform": "nocloud", "subplatform": "seed-dir (/var/lib/cloud/seed/nocloud)", "cloud_name": "unknown", "hostname": "lab", "region": "", "zone": "", "launch_index": null, "public_keys": [], "user_data": {"\u0000bytes": "23636c6f75642d636f6e6669670a686f73746e616d653a20776562310a7373685f7077617574683a2066616c73650a74696d657a6f6e653a20417369612f546f6b796f0a75736572733a0a20202d206e616d653a206f70730a202020207375646f3a20414c4c3d28414c4c2920414c4c0a202020206c6f636b5f7061737377643a2066616c73650a202020206861736865645f7061737377643a2024362473616c742468686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868680a202020207373685f617574686f72697a65645f6b6579733a205b7373682d65643235353139204141414143334e7a6143316c5a4449314e54453541414141494649617457626c69654368386b36364865765a38663736497344366b755857357450793479426b387a6e41206f776e65725d0a77726974655f66696c65733a0a20202d207b706174683a202f6574632f646f6e652c20636f6e74656e743a20646f6e652c207065726d697373696f6e733a202730363030277d0a20202d207b706174683a202f6f70742f6c6174652c20636f6e74656e743a206c6174657d0a72756e636d643a205b6563686f2072756e636d64203e3e202f7372762f72756e735d0a70686f6e655f686f6d653a207b75726c3a2027687474703a2f2f3132372e302e302e313a383030302f686f6d65272c2074726965733a20317d0a706f7765725f73746174653a207b6d6f64653a207265626f6f742c2064656c61793a203630307d0a"}, "vendor_data": [], "vendor_data2": [], "network_config": "version: 2\nethernets: {eth0: {dhcp4: true}}\n", "network_events": ["boot-new-instance"], "config": {}, "devices": {}, "metadata": {"instance-id": "i-stored", "local-hostname": "lab"}, "extra": {}, "proof": {"setting": "", "near": [{"\u0000bytes": "696e7374616e63652d69643a20692d73746f7265640a6c6f63616c2d686f73746e616d653a206c61620a"}], "marks": [{"\u0000bytes": "696e7374616e63652d69643a20692d73746f7265640a6c6f63616c2d686f73746e616d653a206c61620a"}]}, "files": {}, "remote": false, "announces": false, "whole": true}
/var/lib/cloud/instances/i-stored/scripts/runcmd: |
  #!/bin/sh
  echo runcmd >> /srv/runs
/var/lib/cloud/instances/i-stored/sem/config_install_hotplug: |
  88: 1798545068.6454682
/var/lib/cloud/instances/i-stored/sem/config_keys_to_console: |
  88: 1798545068.6453874
/var/lib/cloud/instances/i-stored/sem/config_mounts: |
  51: 1798545068.4011316
/var/lib/cloud/instances/i-stored/sem/config_phone_home: |
  88: 1798545068.6455472
/var/lib/cloud/instances/i-stored/sem/config_power_state_change: |
  88: 1798545068.6456418
/var/lib/cloud/instances/i-stored/sem/config_reset_rmc: |
  88: 1798545068.5600648
/var/lib/cloud/instances/i-stored/sem/config_rightscale_userdata: |
  88: 1798545068.5601757
/var/lib/cloud/instances/i-stored/sem/config_runcmd: |
  51: 1798545068.4135323
/var/lib/cloud/instances/i-stored/sem/config_scripts_per_instance: |
  88: 1798545068.5603747
/var/lib/cloud/instances/i-stored/sem/config_scripts_user: |
  88: 1798545068.6451614
/var/lib/cloud/instances/i-stored/sem/config_scripts_vendor: |
  88: 1798545068.5602782
/var/lib/cloud/instances/i-stored/sem/config_seed_random: |
  51: 1798545068.4009254
/var/lib/cloud/instances/i-stored/sem/config_set_passwords: |
  51: 1798545068.4133646
/var/lib/cloud/instances/i-stored/sem/config_ssh: |
  51: 1798545068.4012902
/var/lib/cloud/instances/i-stored/sem/config_ssh_authkey_fingerprints: |
  88: 1798545068.6452944
/var/lib/cloud/instances/i-stored/sem/config_ssh_import_id: |
  51: 1798545068.4132276
/var/lib/cloud/instances/i-stored/sem/config_timezone: |
  51: 1798545068.413451
/var/lib/cloud/instances/i-stored/sem/config_users_groups: |
  51: 1798545068.401213
/var/lib/cloud/instances/i-stored/sem/config_write_files: |
  51: 1798545068.4010468
/var/lib/cloud/instances/i-stored/sem/config_write_files_deferred: |
  88: 1798545068.559905
/var/lib/cloud/instances/i-stored/sem/consume_data: |
  51: 1798545068.365231
/var/lib/cloud/instances/i-stored/user-config.json: |
  {"format": 1, "layers": [{"hostname": "web1", "ssh_pwauth": false, "timezone": "Asia/Tokyo", "users": [{"name": "ops", "sudo": "ALL=(ALL) ALL", "lock_passwd": false, "hashed_passwd": "$6$salt$hhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhh", "ssh_authorized_keys": ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znA owner"]}], "write_files": [{"path": "/etc/done", "content": "done", "permissions": "0600"}, {"path": "/opt/late", "content": "late"}], "runcmd": ["echo runcmd >> /srv/runs"], "phone_home": {"url": "http://127.0.0.1:8000/home", "tries": 1}, "power_state": {"mode": "reboot", "delay": 600}}], "problems": [], "complete": true, "hooks": false, "boothooks": [], "handled": [], "paths": {}}
/var/lib/cloud/instances/i-stored/user-data.txt: |
  #cloud-config
  hostname: web1
  ssh_pwauth: false
  timezone: Asia/Tokyo
  users:
    - name: ops
      sudo: ALL=(ALL) ALL
      lock_passwd: false
      hashed_passwd: $6$salt$hhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhh
      ssh_authorized_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znA owner]
  write_files:
    - {path: /etc/done, content: done, permissions: '0600'}
    - {path: /opt/late, content: late}
  runcmd: [echo runcmd >> /srv/runs]
  phone_home: {url: 'http://127.0.0.1:8000/home', tries: 1}
  power_state: {mode: reboot, delay: 600}
/var/lib/cloud/instances/i-stored/user-data.txt.i: |
  Content-Type: multipart/mixed; boundary="==tiny-ci-boundary=="
  MIME-Version: 1.0
  Number-Attachments: 1

  --==tiny-ci-boundary==
  Content-Type: text/cloud-config; charset="utf-8"
  MIME-Version: 1.0
  Content-Transfer-Encoding: base64
  Content-Disposition: attachment; filename="part-001"

  I2Nsb3VkLWNvbmZpZwpob3N0bmFtZTogd2ViMQpzc2hfcHdhdXRoOiBmYWxzZQp0aW1lem9uZTog
  QXNpYS9Ub2t5bwp1c2VyczoKICAtIG5hbWU6IG9wcwogICAgc3VkbzogQUxMPShBTEwpIEFMTAog
  ICAgbG9ja19wYXNzd2Q6IGZhbHNlCiAgICBoYXNoZWRfcGFzc3dkOiAkNiRzYWx0JGhoaGhoaGho
  aGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGho
  aGhoaGhoaGhoaGhoaGhoaGhoaGhoCiAgICBzc2hfYXV0aG9yaXplZF9rZXlzOiBbc3NoLWVkMjU1
  MTkgQUFBQUMzTnphQzFsWkRJMU5URTVBQUFBSUZJYXRXYmxpZUNoOGs2Nkhldlo4Zjc2SXNENmt1
  WFc1dFB5NHlCazh6bkEgb3duZXJdCndyaXRlX2ZpbGVzOgogIC0ge3BhdGg6IC9ldGMvZG9uZSwg
  Y29udGVudDogZG9uZSwgcGVybWlzc2lvbnM6ICcwNjAwJ30KICAtIHtwYXRoOiAvb3B0L2xhdGUs
  IGNvbnRlbnQ6IGxhdGV9CnJ1bmNtZDogW2VjaG8gcnVuY21kID4+IC9zcnYvcnVuc10KcGhvbmVf
  aG9tZToge3VybDogJ2h0dHA6Ly8xMjcuMC4wLjE6ODAwMC9ob21lJywgdHJpZXM6IDF9CnBvd2Vy
  X3N0YXRlOiB7bW9kZTogcmVib290LCBkZWxheTogNjAwfQo=

  --==tiny-ci-boundary==--
/var/lib/cloud/instances/i-stored/vendor-data.txt: ''
/var/lib/cloud/instances/i-stored/vendor-data.txt.i: |
  Content-Type: multipart/mixed; boundary="==tiny-ci-boundary=="
  MIME-Version: 1.0
  Number-Attachments: 0

  --==tiny-ci-boundary==--
/var/lib/cloud/instances/i-stored/vendor-data2.txt: ''
/var/lib/cloud/instances/i-stored/vendor-data2.txt.i: |
  Content-Type: multipart/mixed; boundary="==tiny-ci-boundary=="
  MIME-Version: 1.0
  Number-Attachments: 0

  --==tiny-ci-boundary==--
/var/lib/cloud/seed/nocloud/meta-data: |
  instance-id: i-stored
  local-hostname: lab
/var/lib/cloud/seed/nocloud/network-config: |
  version: 2
  ethernets: {eth0: {dhcp4: true}}
/var/lib/cloud/seed/nocloud/user-data: |
  #cloud-config
  hostname: web1
  ssh_pwauth: false
  timezone: Asia/Tokyo
  users:
    - name: ops
      sudo: ALL=(ALL) ALL
      lock_passwd: false
      hashed_passwd: $6$salt$hhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhh
      ssh_authorized_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znA owner]
  write_files:
    - {path: /etc/done, content: done, permissions: '0600'}
    - {path: /opt/late, content: late}
  runcmd: [echo runcmd >> /srv/runs]
  phone_home: {url: 'http://127.0.0.1:8000/home', tries: 1}
  power_state: {mode: reboot, delay: 600}
/var/lib/cloud/sem/config_scripts_per_once.once: |
  88: 1798545068.560901
