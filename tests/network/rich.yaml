# Every kind of device, with the keys that both of netplan's back ends take.
network:
  version: 2
  ethernets:
    plain: {}
    lan:
      match: {macaddress: "52:54:00:12:34:00", name: "eth*"}
      macaddress: "52:54:00:12:34:99"
      mtu: 1400
      wakeonlan: y
      dhcp4: yes
      dhcp6: n
      dhcp4-overrides: {route-metric: 50, use-routes: false}
      addresses: [192.0.2.5/24, "2001:db8::5/64"]
      ipv6-privacy: true
      receive-checksum-offload: false
      nameservers: {addresses: [192.0.2.53, "2001:db8::53"], search: [example.test]}
      routes:
        - {to: default, via: 192.0.2.1, metric: 0}
        - {to: 198.51.100.0/24, via: 192.0.2.1, from: 192.0.2.5, mtu: 1300, table: 7}
        - {to: 203.0.113.0/25, via: 192.0.2.1, congestion-window: 3, advertised-mss: 1400}
        - {to: 203.0.113.200}
        - {to: default, via: "2001:db8::1"}
      routing-policy:
        - {from: 192.0.2.5, priority: 4, mark: 3, type-of-service: 8, table: 7}
    named:
      match: {macaddress: "52:54:00:12:34:01"}
      set-name: wan0
      dhcp6: true
      dhcp6-overrides: {route-metric: 5}
      ipv6-address-generation: stable-privacy
      activation-mode: manual
    guarded:
      dhcp4: true
      mtu: 0
      auth:
        key-management: 802.1x
        method: ttls
        identity: me
        password: "hash:0123456789abcdef0123456789abcdef"
        phase2-auth: PAP
    ib0:
      match: {macaddress: "02:02:02:02:02:02:02:02:02:02:02:02:02:02:02:02:02:02:02:02"}
      infiniband-mode: connected
      mtu: 4000
      dhcp4: true
    port: {hairpin: true}
    left: {match: {macaddress: "52:54:00:12:34:02"}}
    right: {}
    trunk: {match: {macaddress: "52:54:00:12:34:05"}}
    apart: {addresses: [198.51.100.6/24]}
  bridges:
    br0:
      interfaces: [port]
      dhcp4: true
      macaddress: "52:54:00:12:34:77"
      parameters: {aging-time: 5, forward-delay: 4, priority: 22}
    br1: {}
  bonds:
    bond0:
      interfaces: [left, right]
      parameters:
        mode: active-backup
        primary: right
        arp-interval: 250
        arp-ip-targets: [192.0.2.1, 192.0.2.2]
        all-members-active: true
        packets-per-member: 3
        gratuitious-arp: 2
  vlans:
    vlan1: {id: 1, link: trunk}
    vlan2: {id: 2, link: bond0, dhcp4: true}
  vrfs:
    blue:
      table: 5
      interfaces: [apart]
      routes: [{to: default, via: 198.51.100.1}]
      routing-policy: [{from: 198.51.100.6, priority: 9}]
  dummy-devices:
    dummy7: {addresses: [203.0.113.7/32]}
  virtual-ethernets:
    near: {peer: yonder}
    yonder: {peer: near}
  tunnels:
    t-gre: {mode: gre, local: 192.0.2.5, remote: 192.0.2.2, ttl: 4, keys: {input: 1, output: 2}}
    t-ipip6: {mode: ipip6, local: "2001:db8::5", remote: "2001:db8::2"}
    t-ip6gre: {mode: ip6gre, local: "2001:db8::5", remote: "2001:db8::3", key: 5}
    t-gretap: {mode: gretap, local: 192.0.2.5, remote: 192.0.2.3}
    t-vti: {mode: vti, local: 192.0.2.5, remote: 192.0.2.4}
    t-sit: {mode: sit, local: 192.0.2.5, remote: 192.0.2.6, addresses: ["2001:db8:6::2/64"]}
    wg0:
      mode: wireguard
      key: "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAEE="
      mark: 42
      port: 5555
      addresses: [203.0.113.129/30]
      peers:
        - allowed-ips: [203.0.113.130/32, "::/0"]
          endpoint: "[2001:db8::1]:5"
          keepalive: 3
          keys:
            public: "BBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBA="
            shared: "CCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCA="
    overlay:
      mode: vxlan
      id: 4
      link: plain
      local: 192.0.2.5
      remote: 233.252.0.5
      ttl: 3
      mac-learning: true
      aging: 5
      notifications: [l2-miss, l3-miss]
      port: 4789
      port-range: [4000, 4200]
  wifis:
    wlan0:
      dhcp4: true
      regulatory-domain: GB
      wakeonwlan: [magic_pkt, disconnect]
      access-points:
        home: {password: long enough, hidden: true, band: 5GHz, channel: 36}
        old: {auth: {key-management: psk, password: long enough}, bssid: "52:54:00:12:34:aa"}
        sha: {auth: {key-management: psk-sha256, password: long enough}, band: 2.4GHz}
        new: {auth: {key-management: sae, password: long enough}}
        work:
          auth: {key-management: eap-sha256, method: peap, identity: u, password: p, phase2-auth: GTC}
        vault:
          auth:
            key-management: eap-suite-b-192
            method: tls
            identity: u
            ca-certificate: /etc/ssl/ca.pem
            client-certificate: /etc/ssl/own.pem
            client-key: /etc/ssl/own.key
            client-key-password: z
        mesh: {mode: adhoc, password: long enough, band: 2.4GHz, channel: 7}
        open: {}
