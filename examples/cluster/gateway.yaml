# A public load balancer with TLS, for the AWS Load Balancer Controller 3.0 or newer. In the settings it is
# {"name": "inference", "namespace": "gateway", "controller": "alb", "url": "https://us.api.example.com"}.
apiVersion: v1
kind: Namespace
metadata:
  name: gateway
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: alb
spec:
  controllerName: gateway.k8s.aws/alb
---
apiVersion: gateway.k8s.aws/v1beta1
kind: LoadBalancerConfiguration
metadata:
  name: inference
  namespace: gateway
spec:
  # Only the router asks callers for a key. Without it, make this `internal`.
  scheme: internet-facing
  loadBalancerAttributes:
    # The default, 60 s, cuts an answer that is not streamed, and a request that waits for a sleeping model.
    - {key: idle_timeout.timeout_seconds, value: "3600"}
  listenerConfigurations:
    - protocolPort: HTTPS:443
      sslPolicy: ELBSecurityPolicy-TLS13-1-2-2021-06
      # It has to cover the gateway's own name, and the settings' `domain`.
      defaultCertificate: arn:aws:acm:us-east-1:111122223333:certificate/12345678-1234-1234-1234-123456789012
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: inference
  namespace: gateway
spec:
  gatewayClassName: alb
  infrastructure:
    parametersRef: {group: gateway.k8s.aws, kind: LoadBalancerConfiguration, name: inference}
  listeners:
    - name: https
      protocol: HTTPS
      port: 443
      allowedRoutes:
        namespaces:
          from: Selector
          selector:
            matchExpressions:
              # The allowed namespaces, and the router's, which is named after the installation.
              - {key: kubernetes.io/metadata.name, operator: In, values: [gco-inference, inferfleet-main]}
