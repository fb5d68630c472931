# What tiny-ci 1.1.0 stored on Debian 13 in a first boot that found /opt full,
# and was killed in the script `slow`.
# Only the cache of the image's own config is left out. Never edit this: machines hold it as it is.
/etc/ssh/sshd_config.d/50-cloud-init.conf: |
  PasswordAuthentication no
/etc/sudoers.d/90-cloud-init-users: |
  # Written by tiny-ci from the 'users' of the cloud-config.

  # User rules for ops
  ops ALL=(ALL) ALL
/home/ops/.ssh/authorized_keys: |
  ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znA owner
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
/var/lib/cloud/data/set-hostname: |
  {"fqdn": "lab", "hostname": "web1"}
/var/lib/cloud/data/status.json: |
  {"v1": {"datasource": "DataSourceNoCloud [seed=/var/lib/cloud/seed/nocloud]", "stage": "modules-final", "init-local": {"start": 455.98, "finished": 456.01, "errors": [], "recoverable_errors": {}, "notices": []}, "init": {"start": 456.01, "finished": 456.04, "errors": ["write_files: /opt/late: No space left on device"], "recoverable_errors": {}, "notices": []}, "modules-config": {"start": 456.04, "finished": 456.05, "errors": [], "recoverable_errors": {}, "notices": []}, "modules-final": {"start": 456.16, "finished": null, "errors": [], "recoverable_errors": {}, "notices": []}}}
/var/lib/cloud/instance:
  link: /var/lib/cloud/instances/i-stored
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
/var/lib/cloud/instances/i-stored/datasource: |
  DataSourceNoCloud: DataSourceNoCloud [seed=/var/lib/cloud/seed/nocloud]
/var/lib/cloud/instances/i-stored/documents.json: |
  {"format": 1, "documents": [["user-data", "#cloud-config\nhostname: web1\nssh_pwauth: false\ntimezone: Asia/Tokyo\nusers:\n  - name: ops\n    sudo: ALL=(ALL) ALL\n    lock_passwd: false\n    hashed_passwd: $6$salt$hhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhh\n    ssh_authorized_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znA owner]\nwrite_files:\n  - {path: /etc/done, content: done, permissions: '0600'}\n  - {path: /opt/late, content: late}\nruncmd: [echo runcmd >> /srv/runs]\n"]]}
/var/lib/cloud/instances/i-stored/ledger.jsonl: |2

  [1, "consume_data", "", "closed", "", "changed", ""]

  [1, "users_groups", "making ops", "started", "", "", ""]

  [1, "holds secret", "/etc/done", "made", "", "", ""]
  [1, "write_files", "/etc/done", "done", "50e37319d4712ec3", "", ""]
  [1, "write_files", "/opt/late", "retry", "9dd99771dd8e2ed1", "write_files: /opt/late: No space left on device", "dfa2aff103ca0191"]
  [1, "write_files", "", "tried", "", "", ""]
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

  [1, "scripts_per_instance", "slow", "started", "fe6cc939c6391595", "scripts_per_instance: slow was cut short, and is not run again", ""]
/var/lib/cloud/instances/i-stored/record.json: |
  {"format": 1, "source": "NoCloud", "instance_id": "i-stored", "description": "DataSourceNoCloud [seed=/var/lib/cloud/seed/nocloud]", "platform": "nocloud", "subplatform": "seed-dir (/var/lib/cloud/seed/nocloud)", "cloud_name": "unknown", "hostname": "lab", "region": "", "zone": "", "launch_index": null, "public_keys": [], "user_data": {"\u0000bytes": "23636c6f75642d636f6e6669670a686f73746e616d653a20776562310a7373685f7077617574683a2066616c73650a74696d657a6f6e653a20417369612f546f6b796f0a75736572733a0a20202d206e616d653a206f70730a202020207375646f3a20414c4c3d28414c4c2920414c4c0a202020206c6f636b5f7061737377643a2066616c73650a202020206861736865645f7061737377643a2024362473616c742468686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868686868680a202020207373685f617574686f72697a65645f6b6579733a205b7373682d65643235353139204141414143334e7a6143316c5a4449314e54453541414141494649617457626c69654368386b36364865765a38663736497344366b755857357450793479426b387a6e41206f776e65725d0a77726974655f66696c65733a0a20202d207b706174683a202f6574632f646f6e652c20636f6e74656e743a20646f6e652c207065726d697373696f6e733a202730363030277d0a20202d207b706174683a202f6f70742f6c6174652c20636f6e74656e743a206c6174657d0a72756e636d643a205b6563686f2072756e636d64203e3e202f7372762f72756e735d0a"}, "vendor_data": [], "vendor_data2": [], "network_config": "version: 2\nethernets: {eth0: {dhcp4: true}}\n", "network_events": ["boot-new-instance"], "config": {}, "devices": {}, "metadata": {"instance-id": "i-stored", "local-hostname": "lab"}, "extra": {}, "proof": {"setting": "", "near": [{"\u0000bytes": "696e7374616e63652d69643a20692d73746f7265640a6c6f63616c2d686f73746e616d653a206c61620a"}], "marks": [{"\u0000bytes": "696e7374616e63652d69643a20692d73746f7265640a6c6f63616c2d686f73746e616d653a206c61620a"}]}, "files": {}, "remote": false, "announces": false, "whole": true}
/var/lib/cloud/instances/i-stored/scripts/runcmd: |
  #!/bin/sh
  echo runcmd >> /srv/runs
/var/lib/cloud/instances/i-stored/sem/config_mounts: |
  51: 1798545070.4098985
/var/lib/cloud/instances/i-stored/sem/config_reset_rmc: |
  90: 1798545070.5551813
/var/lib/cloud/instances/i-stored/sem/config_rightscale_userdata: |
  90: 1798545070.5552828
/var/lib/cloud/instances/i-stored/sem/config_runcmd: |
  51: 1798545070.4180305
/var/lib/cloud/instances/i-stored/sem/config_scripts_vendor: |
  90: 1798545070.555379
/var/lib/cloud/instances/i-stored/sem/config_seed_random: |
  51: 1798545070.409747
/var/lib/cloud/instances/i-stored/sem/config_set_passwords: |
  51: 1798545070.4178634
/var/lib/cloud/instances/i-stored/sem/config_ssh: |
  51: 1798545070.4100611
/var/lib/cloud/instances/i-stored/sem/config_ssh_import_id: |
  51: 1798545070.4177113
/var/lib/cloud/instances/i-stored/sem/config_timezone: |
  51: 1798545070.4179502
/var/lib/cloud/instances/i-stored/sem/config_users_groups: |
  51: 1798545070.4099832
/var/lib/cloud/instances/i-stored/sem/config_write_files_deferred: |
  90: 1798545070.5550177
/var/lib/cloud/instances/i-stored/sem/consume_data: |
  51: 1798545070.3793812
/var/lib/cloud/instances/i-stored/user-config.json: |
  {"format": 1, "layers": [{"hostname": "web1", "ssh_pwauth": false, "timezone": "Asia/Tokyo", "users": [{"name": "ops", "sudo": "ALL=(ALL) ALL", "lock_passwd": false, "hashed_passwd": "$6$salt$hhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhh", "ssh_authorized_keys": ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znA owner"]}], "write_files": [{"path": "/etc/done", "content": "done", "permissions": "0600"}, {"path": "/opt/late", "content": "late"}], "runcmd": ["echo runcmd >> /srv/runs"]}], "problems": [], "complete": true, "hooks": false, "boothooks": [], "handled": [], "paths": {}}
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
  IGNvbnRlbnQ6IGxhdGV9CnJ1bmNtZDogW2VjaG8gcnVuY21kID4+IC9zcnYvcnVuc10K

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
/var/lib/cloud/scripts/per-instance/slow: |
  #!/bin/sh
  echo slow >> /srv/runs; touch /run/slow; sleep 100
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
/var/lib/cloud/sem/config_scripts_per_once.once: |
  90: 1798545070.5558596
