// varlink_call ADDRESS METHOD PARAMETERS: one call through the varlink project's own client library.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/varlink/go/varlink"
)

func main() {
	connection, err := varlink.NewConnection(context.Background(), os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var reply json.RawMessage
	if err := connection.Call(context.Background(), os.Args[2], json.RawMessage(os.Args[3]), &reply); err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(reply))
}
