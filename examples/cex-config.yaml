# Offers two domains of an EP11 card as the resource cex.s390.ibm.com/signing, meant for namespace shop.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cex-resources-config
  namespace: cex-device-plugin
data:
  cex_resources.json: |
    {
      "cryptoconfigsets": [
        {
          "setname": "signing",
          "project": "shop",
          "cexmode": "ep11",
          "apqns": [
            {"adapter": 4, "domain": 6},
            {"adapter": 4, "domain": 7}
          ]
        }
      ]
    }
